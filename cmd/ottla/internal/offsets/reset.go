package offsets

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ottla/ottla/admin"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

// Reset says where a group is to read next.
type Reset struct {
	Group string
	// Topics are by default those that the group has offsets in.
	Topics []string
	// Partitions are by default all of each topic.
	Partitions []int32
	To         Position
	// Shift, unless nil, takes the place of To. It moves each commit, as far as the partition's ends allow.
	Shift *int64
	// Share says that the group is, or is to become, a share group. One that exists needs no such word.
	Share bool
}

// Move is what a reset does in one partition. Its JSON is that of `ottla groups reset --json`.
type Move struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Committed int64  `json:"committed"`
	NewOffset int64  `json:"new_offset"`
	NewLag    int64  `json:"new_lag"`
}

// TopicPartition returns where the move happens.
func (m Move) TopicPartition() metadata.TopicPartition {
	return metadata.TopicPartition{Topic: m.Topic, Partition: m.Partition}
}

// String names the partition, as package admin's errors do.
func (m Move) String() string { return m.TopicPartition().String() }

// Plan is a reset that has been worked out and not yet made.
type Plan struct {
	Moves []Move
	group admin.Group
}

// Plan changes nothing.
func (r Reset) Plan(ctx context.Context, a *admin.Admin) (plan Plan, err error) {
	switch groups, err := a.DescribeGroups(ctx, r.Group); {
	case len(groups) == 1 && r.Share && groups[0].Type != "share":
		return plan, fmt.Errorf("%q is a consumer group; leave out --share, or use another name", r.Group)
	case len(groups) == 1:
		plan.group = groups[0]
	case !errors.Is(err, protocol.ErrGroupIDNotFound):
		return plan, err
	case len(r.Topics) == 0:
		return plan, fmt.Errorf("%w; check the name, or start a new group with --topic and --to", err)
	}
	plan.Moves, err = r.moves(ctx, a, plan.group)
	return plan, err
}

func (r Reset) moves(ctx context.Context, a *admin.Admin, group admin.Group) (moves []Move, _ error) {
	topics, committed := r.Topics, map[metadata.TopicPartition]int64{}
	for _, o := range group.Offsets {
		committed[o.TopicPartition] = o.Committed
		if len(r.Topics) == 0 && !slices.Contains(topics, o.Topic) {
			topics = append(topics, o.Topic)
		}
	}
	if len(topics) == 0 {
		return nil, errors.New("the group has no offsets; give it some with --topic and --to")
	}
	partitions, err := Partitions(ctx, a, topics, r.Partitions)
	if err != nil {
		return nil, err
	}
	offsets, ranges, err := r.To.Resolve(ctx, a, partitions)
	if err != nil {
		return nil, err
	}
	for _, tp := range partitions {
		was, ok := committed[tp]
		if !ok {
			was = -1
		}
		held, offset := ranges[tp], offsets[tp]
		if r.Shift != nil {
			if was < 0 {
				return nil, fmt.Errorf("the group has no offset in %s to shift; use --to, or leave it out with --partition", tp)
			}
			offset = was + min(max(*r.Shift, held.Start-was), held.End-was)
		}
		moves = append(moves, Move{tp.Topic, tp.Partition, was, offset, max(held.End-offset, 0)})
	}
	return moves, nil
}

// CheckStopped fails if the group had members when the plan was made.
func (p Plan) CheckStopped() error {
	members := fmt.Sprint(len(p.group.Members), " members")
	switch len(p.group.Members) {
	case 0:
		return nil
	case 1:
		members = "1 member"
	}
	return fmt.Errorf("group %q has %s, who would overwrite the new offsets; stop its consumers first (one with an instance id stays for its session timeout)", p.group.ID, members)
}

// Apply makes the moves, in a group of any type. The coordinator refuses them if the group has members by now.
func Apply(ctx context.Context, a *admin.Admin, group string, moves []Move) error {
	err := a.SetOffsets(ctx, group, newOffsets(moves))
	if errors.Is(err, protocol.ErrGroupIDNotFound) { // A missing group would have been created, so this one is of another type.
		return ApplyToShareGroup(ctx, a, group, moves)
	}
	return err
}

// ApplyToShareGroup is Apply for a group that is created as a share group if it is missing.
func ApplyToShareGroup(ctx context.Context, a *admin.Admin, group string, moves []Move) error {
	return a.SetShareOffsets(ctx, group, newOffsets(moves))
}

func newOffsets(moves []Move) map[metadata.TopicPartition]int64 {
	offsets := map[metadata.TopicPartition]int64{}
	for _, m := range moves {
		offsets[m.TopicPartition()] = m.NewOffset
	}
	return offsets
}
