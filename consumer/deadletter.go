package consumer

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/compress"
	"github.com/ottla/ottla/consumer/internal/handlers"
	"github.com/ottla/ottla/internal/backoff"
	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/producer"
	"github.com/ottla/ottla/protocol"
)

const (
	// maxErrorHeader keeps a long error, such as a panic's stack, from making the record too large.
	maxErrorHeader = 2 << 10
	// largestDeadLetter is the most that a producer takes, so that only the topic's own limit applies.
	largestDeadLetter = 96 << 20
)

// omissions are what a dead letter that is too large leaves out, step by step. The header dead-letter-omitted has the text.
var omissions = [...]string{"", "value", "value,key,headers"}

// openDeadLetters makes the producers that Run needs, and begins to check their topic.
func (r *runner) openDeadLetters(helpers *sync.WaitGroup) error {
	policy := &r.cfg.Failure
	switch {
	case policy.DeadLetterTopic == "":
		return nil
	case policy.Producer != nil: // it may be for another cluster, or another user, so the topic cannot be checked
		r.deadLetters = []*producer.Producer{policy.Producer}
		return nil
	}
	r.setDeadLetterErr(errors.New("no answer yet"))
	helpers.Go(r.awaitDeadLetterTopic)
	if r.inTx != nil {
		return nil
	}
	// A dead letter is compressed only if it has to be, as not every reader has the codec.
	for _, codec := range []compress.Codec{compress.None, compress.Zstd} {
		cfg := producer.Config{Compression: codec, MaxRecordBytes: largestDeadLetter, BufferBytes: largestDeadLetter + 1<<20}
		p, err := producer.New((*ottla.Client)(r.client), cfg)
		if err != nil {
			return fmt.Errorf("consumer: make the producer of dead letters: %w", err)
		}
		r.deadLetters = append(r.deadLetters, p)
	}
	return nil
}

// closeDeadLetters drops whatever is unsent, which can only be for records that were not committed.
func (r *runner) closeDeadLetters() {
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	for _, p := range r.deadLetters {
		if p != r.cfg.Failure.Producer {
			_ = p.Close(ended)
		}
	}
}

// awaitDeadLetterTopic keeps the consumer from being ready until its dead-letter topic can be written to.
func (r *runner) awaitDeadLetterTopic() {
	// A topic that the brokers create on first use is missing from the first answers.
	const quietTries = 3
	pause := backoff.Backoff{Min: 50 * time.Millisecond, Max: 5 * time.Second}
	for try := 0; ; try++ {
		err := r.setDeadLetterErr(r.checkDeadLetterTopic())
		if err == nil || core.Sleep(r.life, pause.Delay(try)) != nil {
			return
		}
		if try >= quietTries {
			r.client.Faults().Warn("consumer will stop at its first dead letter", r.subject(r.cfg.Failure.DeadLetterTopic), "error", err)
		}
	}
}

func (r *runner) setDeadLetterErr(err error) error {
	if err != nil {
		err = fmt.Errorf("consumer: the dead-letter topic %q cannot be written to: %w", r.cfg.Failure.DeadLetterTopic, err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.deadLetterErr = err
	return err
}

func (r *runner) checkDeadLetterTopic() error {
	request := kmsg.NewPtrMetadataRequest()
	request.Topics = []kmsg.MetadataRequestTopic{{Topic: &r.cfg.Failure.DeadLetterTopic}}
	request.AllowAutoTopicCreation, request.IncludeTopicAuthorizedOperations = true, true
	response, err := r.client.DoAny(r.life, request)
	if err != nil {
		return err
	}
	const notGiven = math.MinInt32
	for _, topic := range response.(*kmsg.MetadataResponse).Topics {
		switch code := protocol.Error(topic.ErrorCode); {
		case code == protocol.ErrUnknownTopicOrPartition:
			return fmt.Errorf("%w: create it", code)
		case code != 0:
			return code
		case topic.AuthorizedOperations != notGiven && topic.AuthorizedOperations&(1<<kmsg.ACLOperationWrite) == 0:
			return fmt.Errorf("%w: allow this user to write to it", protocol.ErrTopicAuthorizationFailed)
		}
	}
	return nil
}

// sendDeadLetter sends the most of a job's record that its topic takes.
func (r *runner) sendDeadLetter(job *handlers.Job) error {
	decoder := newDecoder(tenureOf(job.Partition).TopicPartition)
	m, failure := decoder.at(&job.Cursors[0]), job.Failure
	for {
		omitted := omissions[*failure.Shrunk]
		err := r.trySending(job, r.cfg.deadLetterFor(m, failure, omitted))
		switch {
		case err == nil:
			return nil
		case !tooLarge(err) || *failure.Shrunk == len(omissions)-1:
			return fmt.Errorf("send to the dead-letter topic %q: %w; the record had failed with: %s", r.cfg.Failure.DeadLetterTopic, err, failure.Err.Error())
		}
		*failure.Shrunk++
		r.warn("consumer leaves out part of a dead letter that is too large", job, m.Offset, "omitted", omissions[*failure.Shrunk], "error", err)
		if job.Transaction != nil {
			return handlers.Mark(err, handlers.Interrupted) // the refusal has aborted the transaction
		}
	}
}

func (r *runner) trySending(job *handlers.Job, letter ottla.Record) (err error) {
	ctx := job.Failure.Span.Parent(job)
	if job.Transaction != nil {
		_, err = job.Transaction.Value.(*producer.Tx).Send(ctx, letter)
	}
	for _, p := range r.deadLetters {
		_, err = p.Send(ctx, letter)
		if !tooLarge(err) {
			break
		}
	}
	return err
}

func tooLarge(err error) bool {
	return errors.Is(err, protocol.ErrMessageTooLarge) || errors.Is(err, protocol.ErrRecordListTooLarge)
}

// deadLetterFor keeps the message's key, value and headers, but for those omitted. It is
// dated now, so that the dead-letter topic's retention does not remove an old record at once.
func (c *Config) deadLetterFor(m Message, failure *handlers.Failure, omitted string) ottla.Record {
	text := failure.Err.Error()
	if len(text) > maxErrorHeader {
		text = strings.ToValidUTF8(text[:maxErrorHeader], "")
	}
	header := func(name, value string) ottla.Header {
		return ottla.Header{Key: "dead-letter-" + name, Value: []byte(value)}
	}
	letter := ottla.Record{Topic: c.Failure.DeadLetterTopic, Key: m.Key, Value: m.Value, Headers: slices.Clip(m.Headers)}
	if strings.Contains(omitted, "key") {
		letter.Key, letter.Headers = m.Key[:0], nil
	}
	if omitted != "" {
		letter.Value = []byte{} // a null would be replayed as a tombstone
		letter.Headers = append(letter.Headers, header("omitted", omitted))
	}
	letter.Headers = append(letter.Headers,
		header("topic", m.Topic),
		header("partition", strconv.Itoa(int(m.Partition))),
		header("offset", strconv.FormatInt(m.Offset, 10)),
		header("time", m.Time.UTC().Format(time.RFC3339Nano)),
		header("group", c.Group),
		header("attempts", strconv.Itoa(failure.Attempts)),
		header("error", text),
	)
	return letter
}
