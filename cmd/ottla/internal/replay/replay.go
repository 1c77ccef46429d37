// Package replay sends dead letters back, for `ottla replay` and the web page.
//
// A replay reads its letters twice: once to check and count them, and once to send them.
package replay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/admin"
	"github.com/ottla/ottla/cmd/ottla/internal/offsets"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/producer"
	"github.com/ottla/ottla/protocol"
)

// leastFinishTime keeps a short StepTimeout from losing the record of what was sent.
const leastFinishTime = 30 * time.Second

// Replay is one run. Fill in the exported fields, call Survey, and then Send.
type Replay struct {
	Client   *ottla.Client
	Admin    *admin.Admin
	Producer producer.Config
	Fetch    consumer.FetchConfig
	// StepTimeout bounds each step, since the whole may take any time.
	StepTimeout time.Duration

	// Topic has the dead letters. Only those from From up to To are sent, in Partitions if any are named.
	Topic      string
	Partitions []int32
	From, To   offsets.Position
	// Group, unless empty, leaves out the other groups' letters.
	Group string
	// RetryTopic, unless empty, gets the letters in place of the topics that they came from.
	RetryTopic string
	// ProgressGroup is the group whose offsets say how far replays have got. It has a default.
	ProgressGroup string
	// Again includes letters that an earlier replay has passed.
	Again bool
	// KeepProgress leaves the progress where it is, so that no earlier letter is left behind it.
	KeepProgress bool

	// Sent counts the letters that Send has sent.
	Sent int

	ranges []offsetRange
	// committed has the offsets of each group that has been looked up.
	committed map[string]map[metadata.TopicPartition]int64
	// destinations has the number of partitions of each topic that letters go to.
	destinations map[string]int
}

// offsetRange is the part of a dead-letter partition that is replayed. It ends before to.
type offsetRange struct {
	metadata.TopicPartition
	from, to int64
}

// Row counts the letters of one topic and group.
type Row struct {
	Topic     string `json:"topic"`
	Group     string `json:"group"`
	Letters   int    `json:"letters"`
	To        string `json:"to"`
	LastError string `json:"last_error"`
}

// plan fixes the ends, so that a letter which fails again is not sent round and round.
func (r *Replay) plan(ctx context.Context) (ranges []offsetRange, _ error) {
	ctx, cancel := context.WithTimeout(ctx, r.StepTimeout)
	defer cancel()
	partitions, err := offsets.Partitions(ctx, r.Admin, []string{r.Topic}, r.Partitions)
	if err != nil {
		return nil, err
	}
	from, _, err := r.From.Resolve(ctx, r.Admin, partitions)
	if err != nil {
		return nil, err
	}
	to, held, err := r.To.Resolve(ctx, r.Admin, partitions)
	if err != nil {
		return nil, err
	}
	for _, tp := range partitions {
		passed, err := r.passed(ctx, r.Group, tp)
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
func (r *Replay) progressOf(group string) string {
	name := cmp.Or(r.ProgressGroup, "ottla-replay-"+r.Topic)
	if group == "" {
		return name
	}
	return name + "-for-" + group
}

// passed returns the offset below which a group's letters are left out, as replays with or without --group have been there.
func (r *Replay) passed(ctx context.Context, group string, tp metadata.TopicPartition) (int64, error) {
	for _, name := range []string{r.progressOf(""), r.progressOf(group)} {
		if _, err := r.offsetsOf(ctx, name); err != nil {
			return 0, err
		}
	}
	if r.Again {
		return 0, nil
	}
	return r.Progress(group, tp), nil
}

// offsetsOf returns a group's commits as they were when it was first asked for.
func (r *Replay) offsetsOf(ctx context.Context, group string) (map[metadata.TopicPartition]int64, error) {
	if commits, ok := r.committed[group]; ok {
		return commits, nil
	}
	described, err := r.Admin.DescribeGroups(ctx, group)
	if len(described) == 0 && !errors.Is(err, protocol.ErrGroupIDNotFound) {
		return nil, err
	}
	commits := map[metadata.TopicPartition]int64{}
	for _, g := range described {
		for _, o := range g.Offsets {
			commits[o.TopicPartition] = o.Committed
		}
	}
	r.committed[group] = commits
	return commits, nil
}

// Survey checks that every letter can be sent, and counts them. It changes nothing.
func (r *Replay) Survey(ctx context.Context) (rows []Row, total int, err error) {
	r.committed, r.destinations = map[string]map[metadata.TopicPartition]int64{}, map[string]int{}
	r.ranges, err = r.plan(ctx)
	if err != nil {
		return nil, 0, err
	}
	found := map[[2]string]Row{}
	for _, part := range r.ranges {
		err := r.readLetters(ctx, part, func(ctx context.Context, letters []letter, _ int64) error {
			for _, l := range letters {
				key, to := [2]string{l.Topic, l.Group}, cmp.Or(r.RetryTopic, l.Topic)
				if found[key].Letters == 0 {
					if err := r.checkDestination(ctx, to, l.Group); err != nil {
						return l.failure(err)
					}
				}
				found[key] = Row{l.Topic, l.Group, found[key].Letters + 1, to, firstLine(l.Cause)}
			}
			total += len(letters)
			return nil
		})
		if err != nil {
			return nil, 0, err
		}
	}
	return slices.SortedFunc(maps.Values(found), func(a, b Row) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Group, b.Group))
	}), total, nil
}

// checkDestination refuses a retry topic that the group does not read, where its letters would be lost.
func (r *Replay) checkDestination(ctx context.Context, topic, group string) error {
	partitions, err := r.Admin.Partitions(ctx, topic)
	r.destinations[topic] = len(partitions)
	if err != nil || r.RetryTopic == "" {
		return err
	}
	commits, err := r.offsetsOf(ctx, group)
	isRead := func(tp metadata.TopicPartition) bool {
		_, ok := commits[tp]
		return ok
	}
	if err == nil && !slices.ContainsFunc(partitions, isRead) {
		return fmt.Errorf("its group %q does not read %q; run that group with the topic among its RetryTopics, or choose another group's letters with --group", group, topic)
	}
	return err
}

// Progress returns the offset below which earlier replays have passed a group's letters. It follows Survey.
func (r *Replay) Progress(group string, tp metadata.TopicPartition) int64 {
	return max(r.committed[r.progressOf("")][tp], r.committed[r.progressOf(group)][tp])
}

// finish runs a step that an interrupt must not cut short.
func (r *Replay) finish(ctx context.Context, step func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), max(r.StepTimeout, leastFinishTime))
	defer cancel()
	return step(ctx)
}
