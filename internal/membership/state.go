package membership

import (
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/group"
	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

// memberState is the part of the machine's state that both protocols work on.
type memberState struct {
	group  string
	cfg    group.Config
	logger *slog.Logger

	subscription
	// subscriptionVersion counts changes of the subscription. One that is undone at once still counts,
	// since it may have revoked partitions.
	subscriptionVersion int
	ledger              ledger

	memberID   string
	rebalanced func() // Unless it is nil, it is called for each generation that the member enters.
	generation int32  // Under KIP-848 it is the member epoch. Outside the group it is noGeneration.
	assignor   string
	leader     bool
	// unreadable counts the subscriptions that the member could not read when it last led.
	unreadable int
	// turn rises whenever a commit that the group refused may fare better.
	turn int

	lastContact time.Time // The coordinator's session timer last restarted no earlier than this.
	pacer       pacer

	racks rackFinder // It outlives a membership, for what it remembers of nodes that are down.
}

const noGeneration int32 = -1

func (s *memberState) static() bool { return s.cfg.InstanceID != "" }

// heard notes that the coordinator has accepted a request sent at the given time.
func (s *memberState) heard(sent time.Time) {
	if sent.After(s.lastContact) {
		s.lastContact = sent
	}
}

func (s *memberState) enterGeneration(generation int32) {
	if generation != s.generation && generation != noGeneration && s.rebalanced != nil {
		s.rebalanced()
	}
	s.generation = generation
	s.turn++
}

// A call is one request to the coordinator, and what to do with its answer.
type call struct {
	request kmsg.Request
	// finish, if set, completes request. It runs assignors, which are users'
	// code, so it is called outside the lock and must not touch the machine.
	finish func() error
	// handle moves the machine on. Its errors are sorted by machine.failed.
	handle func(now time.Time, response kmsg.Response) error
	// unanswered, if set, is told that the request may or may not have arrived.
	unanswered func()

	parked bool // The coordinator may hold it for a whole rebalance.
	// createsMember marks a request that may create a member which no other request
	// can yet remove. Abandoning it would leave the group waiting for that member.
	createsMember bool
	leaves        bool // It ends the membership.

	overdue error // It says how long a parked call has waited, once that is long.
}

func (c *call) name() string { return kmsg.NameForKey(c.request.Key()) }

// pacer spaces out a repeated request. After restart it starts with short gaps and
// doubles them: one change in a group is usually followed by another, such as
// the second round of a cooperative rebalance, and only asking reveals it.
type pacer struct {
	due time.Time
	gap time.Duration
	// quickUntil is when the gap may grow beyond quickGap.
	quickUntil time.Time
}

const (
	shortestGap = 10 * time.Millisecond
	// Rebalances come in bursts, as when replicas are replaced one by one, and a member
	// hears of each only at a heartbeat. So for quickTime after one, those stay quickGap apart.
	quickGap  = 100 * time.Millisecond
	quickTime = 10 * time.Second
)

func (p *pacer) rebalanced(now time.Time) {
	p.restart()
	p.quickUntil = now.Add(quickTime)
}

func (p *pacer) restart()                 { p.gap = 0 }
func (p *pacer) makeDue()                 { p.due = time.Time{} }
func (p *pacer) isDue(now time.Time) bool { return !now.Before(p.due) }

func (p *pacer) schedule(now time.Time, longest time.Duration) {
	if now.Before(p.quickUntil) {
		longest = min(longest, quickGap)
	}
	p.gap = min(max(2*p.gap, shortestGap), longest)
	p.due = now.Add(p.gap)
}

// fatalError marks a failure that is not a Kafka error code and that another
// try cannot mend.
type fatalError struct{ error }

func (e fatalError) Unwrap() error { return e.error }

// isFatal reports whether sending the same request again is pointless.
func isFatal(err error) bool {
	_, marked := errors.AsType[fatalError](err)
	return marked || !core.RetriableForMember(err)
}

// isEviction reports whether err says that the group has gone on without the
// member id and generation of the request.
func isEviction(err error) bool {
	return errors.Is(err, protocol.ErrUnknownMemberID) ||
		errors.Is(err, protocol.ErrIllegalGeneration) ||
		errors.Is(err, protocol.ErrFencedMemberEpoch)
}

// codeError returns the error of a response, with the broker's explanation.
func codeError(code int16, message *string) error {
	err := protocol.ErrorFor(code)
	if err != nil && wire.Text(message) != "" {
		return fmt.Errorf("%w: %q", err, *message)
	}
	return err
}

func millis(d time.Duration) int32 { return int32(d.Milliseconds()) }
