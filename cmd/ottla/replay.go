package main

// A replay reads its letters twice: once to check and count them, and once to send them.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/ottla/ottla/cmd/ottla/internal/output"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/producer"
	"github.com/ottla/ottla/protocol"
)

// replayRun is one run of "replay".
type replayRun struct {
	*invocation
	from, to                         position
	numbers                          *[]int32
	group, retryTopic, progressGroup string
	again                            bool
	dryRun                           *bool

	// committed has the offsets of each group that has been looked up.
	committed map[string]map[metadata.TopicPartition]int64
	// destinations has the number of partitions of each topic that letters go to.
	destinations map[string]int
	sent         int
}

// offsetRange is the part of a dead-letter partition that is replayed. It ends before to.
type offsetRange struct {
	metadata.TopicPartition
	from, to int64
}

// replayRow counts the letters of one topic and group.
type replayRow struct {
	Topic     string `json:"topic"`
	Group     string `json:"group"`
	Letters   int    `json:"letters"`
	To        string `json:"to"`
	LastError string `json:"last_error"`
}

func replayCommand() *cobra.Command {
	r := replayRun{committed: map[string]map[metadata.TopicPartition]int64{}, destinations: map[string]int{}}
	cmd := &cobra.Command{
		Use:   "replay TOPIC",
		Short: "Send dead letters back to be handled again",
		Long: `Send the dead letters in TOPIC back, after a preview. It remembers how far it
got, and the next replay goes on from there.

With --retry-topic only the group that failed gets them. Without it they go to
the topics that they came from, where every group gets them again.

` + positionHelp,
		Example: `  ottla replay billing-dead --retry-topic billing-retry-1m
  ottla replay billing-dead --from 2h --dry-run`,
		Args: argCount(1, 1),
	}
	positionFlag(cmd, &r.from, "from", "leave out the letters before this `position`")
	r.to.kind = beforeEnd
	positionFlag(cmd, &r.to, "to", "stop before this `position` (default: end)")
	r.numbers, r.dryRun = partitionsFlag(cmd), dryRunFlag(cmd)
	cmd.Flags().StringVar(&r.group, "group", "", "only the letters of this `group`")
	cmd.Flags().StringVar(&r.retryTopic, "retry-topic", "", "send them to this retry `topic` of their group, so that no other group gets them")
	cmd.Flags().BoolVar(&r.again, "again", false, "include letters that an earlier replay has passed")
	cmd.Flags().StringVar(&r.progressGroup, "progress-group", "", "the `group` whose offsets say how far it got (default: ottla-replay-TOPIC)")
	return destructiveCommand(cmd, func(inv *invocation, args []string) error {
		r.invocation = inv
		return r.run(args[0])
	})
}

func (r *replayRun) run(topic string) error {
	if r.from.isAfter(r.to) {
		return errFromAfterTo(r.from, r.to)
	}
	r.progressGroup = cmp.Or(r.progressGroup, "ottla-replay-"+topic)
	ranges, err := r.plan(topic)
	if err != nil {
		return err
	}
	rows, total, err := r.survey(ranges)
	switch {
	case err != nil:
		return fmt.Errorf("nothing was sent: %w", err)
	case total == 0:
		return r.report(rows, "there are no dead letters to send; --again includes those that an earlier replay has passed")
	case *r.dryRun:
		return show(r.invocation, rows, nil)
	}
	if err := preview(r.invocation, rows); err != nil {
		return err
	}
	if err := r.confirm("send %s back", counted(total, "dead letter")); err != nil {
		return err
	}
	if err := r.send(ranges); err != nil {
		return fmt.Errorf("stopped after %d of %s; the next replay goes on from there: %w", r.sent, counted(total, "dead letter"), err)
	}
	return r.report(rows, "sent "+counted(r.sent, "dead letter")+" back")
}

func (r *replayRun) report(rows []replayRow, summary string) error {
	return r.print(output.List(rows), len(rows), nil, func(w io.Writer) error {
		_, err := fmt.Fprintln(w, summary)
		return err
	})
}

// plan fixes the ends, so that a letter which fails again is not sent round and round.
func (r *replayRun) plan(topic string) (ranges []offsetRange, _ error) {
	partitions, err := choosePartitions(r.ctx, r.admin, []string{topic}, *r.numbers)
	if err != nil {
		return nil, err
	}
	from, _, err := r.from.resolve(r.ctx, r.admin, partitions)
	if err != nil {
		return nil, err
	}
	to, held, err := r.to.resolve(r.ctx, r.admin, partitions)
	if err != nil {
		return nil, err
	}
	for _, tp := range partitions {
		passed, err := r.passed(r.group, tp)
		if err != nil {
			return nil, err
		}
		if part := (offsetRange{tp, max(from[tp], passed), min(to[tp], held[tp].Stable)}); part.from < part.to {
			ranges = append(ranges, part)
		}
	}
	return ranges, nil
}

// progressOf names the group that has the progress of replays with this --group, which may be empty.
func (r *replayRun) progressOf(group string) string {
	if group == "" {
		return r.progressGroup
	}
	return r.progressGroup + "-for-" + group
}

// passed returns the offset below which a group's letters are left out, as replays with or without --group have been there.
func (r *replayRun) passed(group string, tp metadata.TopicPartition) (int64, error) {
	ofAll, err := r.offsetsOf(r.progressOf(""))
	if err != nil {
		return 0, err
	}
	ofGroup, err := r.offsetsOf(r.progressOf(group))
	if r.again {
		return 0, err
	}
	return max(ofAll[tp], ofGroup[tp]), err
}

// offsetsOf returns a group's commits as they were when it was first asked for.
func (r *replayRun) offsetsOf(group string) (map[metadata.TopicPartition]int64, error) {
	if offsets, ok := r.committed[group]; ok {
		return offsets, nil
	}
	described, err := r.admin.DescribeGroups(r.ctx, group)
	if len(described) == 0 && !errors.Is(err, protocol.ErrGroupIDNotFound) {
		return nil, err
	}
	offsets := map[metadata.TopicPartition]int64{}
	for _, g := range described {
		for _, o := range g.Offsets {
			offsets[o.TopicPartition] = o.Committed
		}
	}
	r.committed[group] = offsets
	return offsets, nil
}

// survey checks that every letter can be sent, and counts them.
func (r *replayRun) survey(ranges []offsetRange) (rows []replayRow, total int, _ error) {
	found := map[[2]string]replayRow{}
	for _, part := range ranges {
		err := r.readLetters(part, func(letters []letter, _ int64) error {
			for _, l := range letters {
				key, to := [2]string{l.Topic, l.Group}, cmp.Or(r.retryTopic, l.Topic)
				if found[key].Letters == 0 {
					if err := r.checkDestination(to, l.Group); err != nil {
						return l.failure(err)
					}
				}
				found[key] = replayRow{l.Topic, l.Group, found[key].Letters + 1, to, firstLine(l.Cause)}
			}
			total += len(letters)
			return nil
		})
		if err != nil {
			return nil, 0, err
		}
	}
	return slices.SortedFunc(maps.Values(found), func(a, b replayRow) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Group, b.Group))
	}), total, nil
}

// checkDestination refuses a retry topic that the group does not read, where its letters would be lost.
func (r *replayRun) checkDestination(topic, group string) error {
	partitions, err := r.admin.Partitions(r.ctx, topic)
	r.destinations[topic] = len(partitions)
	if err != nil || r.retryTopic == "" {
		return err
	}
	offsets, err := r.offsetsOf(group)
	isRead := func(tp metadata.TopicPartition) bool {
		_, ok := offsets[tp]
		return ok
	}
	if err == nil && !slices.ContainsFunc(partitions, isRead) {
		return fmt.Errorf("its group %q does not read %q; run that group with the topic among its RetryTopics, or choose another group's letters with --group", group, topic)
	}
	return err
}

func (r *replayRun) send(ranges []offsetRange) (err error) {
	cfg := r.loaded.Producer
	cfg.DisableTopicCreation = true
	p, err := producer.New(r.client, withLargeRecords(cfg))
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, finish(r.ctx, p.Close)) }()
	for _, part := range ranges {
		err := r.readLetters(part, func(letters []letter, next int64) error {
			sent, err := r.sendLetters(p, letters)
			r.sent += sent
			if err != nil {
				next = letters[sent].offset
				err = letters[sent].failure(err)
			}
			return errors.Join(err, r.remember(part.TopicPartition, next))
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// sendLetters returns how many letters precede the first that failed. It goes on
// after an interrupt, so that what is remembered is what was sent.
func (r *replayRun) sendLetters(p *producer.Producer, letters []letter) (int, error) {
	ctx := context.WithoutCancel(r.ctx) // The producer's DeliveryTimeout bounds the waits.
	errs := make([]error, len(letters))
	for i, l := range letters {
		note := func(_ producer.Receipt, err error) { errs[i] = err }
		record := l.Record
		record.Time = time.Time{} // An old time could have retention remove it at once.
		var refusal error
		switch {
		case r.retryTopic != "":
			refusal = p.Enqueue(ctx, l.Retry(r.retryTopic), note)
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
func (r *replayRun) remember(tp metadata.TopicPartition, next int64) error {
	group := r.progressOf(r.group)
	if next <= r.committed[group][tp] {
		return nil
	}
	return finish(r.ctx, func(ctx context.Context) error {
		return r.admin.SetOffsets(ctx, group, map[metadata.TopicPartition]int64{tp: next})
	})
}
