package replay

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/producer"
)

// Send sends the letters that Survey counted.
func (r *Replay) Send(ctx context.Context) (err error) {
	cfg := r.Producer
	cfg.DisableTopicCreation = true
	p, err := producer.New(r.Client, cfg)
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, r.finish(ctx, p.Close)) }()
	for _, part := range r.ranges {
		err := r.readLetters(ctx, part, func(ctx context.Context, letters []letter, next int64) error {
			sent, err := r.sendLetters(ctx, p, letters)
			r.Sent += sent
			if err != nil {
				next = letters[sent].offset
				err = letters[sent].failure(err)
			}
			return errors.Join(err, r.remember(ctx, part.TopicPartition, next))
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// sendLetters returns how many letters precede the first that failed. It goes on
// after an interrupt, so that what is remembered is what was sent.
func (r *Replay) sendLetters(ctx context.Context, p *producer.Producer, letters []letter) (int, error) {
	ctx = context.WithoutCancel(ctx) // The producer's DeliveryTimeout bounds the waits.
	errs := make([]error, len(letters))
	for i, l := range letters {
		note := func(_ producer.Receipt, err error) { errs[i] = err }
		record := l.Record
		record.Time = time.Time{} // An old time could have retention remove it at once.
		var refusal error
		switch {
		case r.RetryTopic != "":
			refusal = p.Enqueue(ctx, l.Retry(r.RetryTopic), note)
		case int(l.Partition) < r.destinations[l.Topic]:
			// Its first producer may have had another partitioner, and its key's other records are there.
			refusal = p.EnqueueTo(ctx, l.Partition, record, note)
		default:
			refusal = p.Enqueue(ctx, record, note)
		}
		if refusal != nil {
			errs[i] = refusal
			break
		}
	}
	if err := p.Flush(ctx); err != nil && len(letters) > 0 {
		return 0, err
	}
	if failed := slices.IndexFunc(errs, func(err error) bool { return err != nil }); failed >= 0 {
		return failed, errs[failed]
	}
	return len(letters), nil
}

// remember never moves the progress back, as a replay of old letters with --again would.
func (r *Replay) remember(ctx context.Context, tp metadata.TopicPartition, next int64) error {
	group := r.progressOf(r.Group)
	if r.KeepProgress || next <= r.committed[group][tp] {
		return nil
	}
	return r.finish(ctx, func(ctx context.Context) error {
		return r.Admin.SetOffsets(ctx, group, map[metadata.TopicPartition]int64{tp: next})
	})
}
