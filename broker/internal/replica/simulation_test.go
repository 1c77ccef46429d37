package replica

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/ottla/ottla/broker/internal/controller"
)

var simulationSeeds = flag.Uint64("simulation-seeds", 400, "runs of the ISR simulation")

const simulatedLag = 30 * time.Second

// The simulation runs the leadership of one partition against a model of the
// store, the controller and the followers. Nodes crash and lose their tails,
// stall, and hear of changes late; replies to fetches are lost; proposals and their answers
// are late or lost; leadership moves while the old leader goes on. After each step:
//
//   - every member of the stored ISR has every record that any leader has committed;
//   - no two leaders commit different records at one offset;
//   - a leader's high watermark has not fallen, nor moved with too small an ISR.
//
// When the faults end, every node must be in sync and every record committed.
func TestSimulatedFaultsNeverLoseACommittedRecord(t *testing.T) {
	seen := map[string]int{}
	for seed := range *simulationSeeds {
		s := newSimulation(t, seed, seen)
		for range 1500 {
			s.step()
			s.check()
		}
		s.heal()
	}
	for _, event := range []string{"shrunk", "grown", "stale version", "ineligible", "stored after it was given up", "elected", "truncated", "no quorum", "tail lost"} {
		if seen[event] == 0 {
			t.Errorf("no run reached: %s", event)
		}
	}
}

type simulation struct {
	t      *testing.T
	seed   uint64
	random *rand.Rand
	seen   map[string]int
	now    time.Time

	minInSync int
	stored    controller.Partition
	nodes     []*simulatedNode
	proposals []*simulatedProposal
	committed []record
	written   int
}

type record struct {
	epoch  int32
	serial int
}

type simulatedNode struct {
	id            int32
	brokerEpoch   int64 // as registered; 0 while it is down
	lives         int64
	stalled       bool
	log           []record
	highWatermark int64

	view       controller.Partition
	brokers    map[int32]int64
	leadership *leadership
}

type simulatedProposal struct {
	proposal
	from              *simulatedNode
	leadership        *leadership
	over              controller.Partition
	decided, answered bool
	refused           bool
}

func newSimulation(t *testing.T, seed uint64, seen map[string]int) *simulation {
	s := &simulation{t: t, seed: seed, seen: seen, random: rand.New(rand.NewPCG(seed, 1)), now: time.Unix(1e9, 0)}
	s.minInSync, s.stored.Version = 1+s.random.IntN(3), 1
	for id := range int32(2 + s.random.IntN(3)) {
		s.nodes = append(s.nodes, &simulatedNode{id: id, brokerEpoch: 1, lives: 1})
		s.stored.Replicas = append(s.stored.Replicas, id)
	}
	s.stored.ISR = slices.Clone(s.stored.Replicas)
	return s
}

func (s *simulation) failf(format string, args ...any) {
	s.t.Helper()
	s.t.Fatalf("seed %d, with %+v stored: %s", s.seed, s.stored, fmt.Sprintf(format, args...))
}

func (s *simulation) step() {
	n := s.nodes[s.random.IntN(len(s.nodes))]
	switch roll := s.random.IntN(200); {
	case roll < 40:
		s.write(n)
	case roll < 105:
		if !n.stalled {
			s.fetch(n)
		}
	case roll < 130:
		s.review(n)
	case roll < 150:
		s.moveProposal()
	case roll < 170:
		s.learn(n)
	case roll < 180:
		s.now = s.now.Add(time.Duration(s.random.Int64N(int64(simulatedLag))))
	case roll < 186:
		n.stalled = !n.stalled && s.random.IntN(2) == 0
	case roll < 188:
		s.crash(n)
	case roll < 190:
		if slices.Contains(s.stored.ISR, n.id) && n.brokerEpoch > 0 {
			s.store(n.id, s.stored.ISR)
		}
	default:
		s.restart(n)
	}
}

// store is a write by the controller.
func (s *simulation) store(leader int32, isr []int32) {
	if leader != s.stored.Leader {
		s.stored.LeaderEpoch++
		s.seen["elected"]++
	}
	s.stored.Leader, s.stored.ISR = leader, isr
	s.stored.Version++
}

// crash spares the log of the last member of the ISR, whose loss nothing could mend.
func (s *simulation) crash(n *simulatedNode) {
	if n.brokerEpoch == 0 {
		return
	}
	n.brokerEpoch, n.leadership, n.view = 0, nil, controller.Partition{Leader: controller.NoNode}
	isr := slices.DeleteFunc(slices.Clone(s.stored.ISR), func(id int32) bool { return id == n.id })
	switch {
	case len(isr) == 0:
		s.store(controller.NoNode, s.stored.ISR)
		return
	case s.stored.Leader == n.id:
		s.store(isr[s.random.IntN(len(isr))], isr)
	case len(isr) < len(s.stored.ISR):
		s.store(s.stored.Leader, isr)
	}
	n.log = n.log[:s.random.IntN(len(n.log)+1)]
	n.highWatermark = min(n.highWatermark, int64(len(n.log)))
	s.seen["tail lost"]++
}

func (s *simulation) restart(n *simulatedNode) {
	if n.brokerEpoch > 0 {
		return
	}
	n.lives++
	n.brokerEpoch = n.lives
	if s.stored.Leader == controller.NoNode && s.stored.ISR[0] == n.id {
		s.store(n.id, s.stored.ISR)
	}
}

func (s *simulation) learn(n *simulatedNode) {
	if n.brokerEpoch == 0 {
		return
	}
	n.brokers = map[int32]int64{}
	for _, other := range s.nodes {
		n.brokers[other.id] = other.brokerEpoch
	}
	if s.stored.LeaderEpoch != n.view.LeaderEpoch || s.stored.Leader != n.id {
		n.leadership = nil
	}
	if n.view = s.stored; n.view.Leader != n.id {
		return
	}
	if end := int64(len(n.log)); n.leadership == nil {
		n.leadership = &leadership{
			epochStart: end, end: end, highWatermark: n.highWatermark, self: n.id, maxLag: simulatedLag,
			eligible: func(id int32, epoch int64) bool { return n.brokers[id] == epoch },
		}
	}
	s.lead(n, func(l *leadership) { l.store(n.view, s.minInSync, s.now) })
}

// lead checks what an event does to a leader's high watermark.
func (s *simulation) lead(n *simulatedNode, event func(*leadership)) {
	event(n.leadership)
	was, now := n.highWatermark, n.leadership.highWatermark
	if now < was {
		s.failf("the high watermark of node %d fell from %d to %d", n.id, was, now)
	}
	if len(n.view.ISR) < min(s.minInSync, len(s.nodes)) {
		if s.seen["no quorum"]++; now != was {
			s.failf("the high watermark of node %d moved with the ISR %v", n.id, n.view.ISR)
		}
	}
	n.highWatermark = now
	if shared := min(int(now), len(s.committed)); !slices.Equal(n.log[:shared], s.committed[:shared]) {
		s.failf("node %d has committed other records than an earlier leader", n.id)
	} else {
		s.committed = append(s.committed, n.log[shared:now]...)
	}
}

func (s *simulation) write(n *simulatedNode) {
	if n.leadership != nil {
		s.written++
		n.log = append(n.log, record{n.view.LeaderEpoch, s.written})
		s.lead(n, func(l *leadership) { l.appended(int64(len(n.log)), s.now) })
	}
}

// fetch either truncates, or acknowledges and copies some records. The reply may be lost.
func (s *simulation) fetch(n *simulatedNode) {
	if n.brokerEpoch == 0 || n.view.Version == 0 || n.view.Leader == controller.NoNode || n.view.Leader == n.id {
		return
	}
	leader := s.nodes[n.view.Leader]
	if leader.leadership == nil || leader.view.LeaderEpoch != n.view.LeaderEpoch {
		return
	}
	shared := 0
	for shared < min(len(n.log), len(leader.log)) && n.log[shared] == leader.log[shared] {
		shared++
	}
	if shared < len(n.log) {
		n.log, n.highWatermark = n.log[:shared], min(n.highWatermark, int64(shared))
		s.seen["truncated"]++
		return
	}
	s.lead(leader, func(l *leadership) { l.fetched(l.follower(n.id), n.brokerEpoch, 0, int64(shared), s.now) })
	if s.random.IntN(10) > 0 {
		n.log = append(n.log, leader.log[shared:min(shared+1+s.random.IntN(40), len(leader.log))]...)
		n.highWatermark = max(n.highWatermark, min(leader.highWatermark, int64(len(n.log))))
	}
}

func (s *simulation) review(n *simulatedNode) {
	if n.leadership == nil {
		return
	}
	s.lead(n, func(l *leadership) {
		if next, _ := l.review(s.now); next != nil {
			s.proposals = append(s.proposals, &simulatedProposal{proposal: *next, from: n, leadership: l, over: n.view})
		}
	})
}

// moveProposal has the store decide on a proposal, or its sender hear the answer or give up on it.
func (s *simulation) moveProposal() {
	if len(s.proposals) == 0 {
		return
	}
	p := s.proposals[s.random.IntN(len(s.proposals))]
	switch giveUp := s.random.IntN(4) == 0; {
	case !p.answered && (giveUp || p.decided):
		s.answer(p, giveUp)
	case !p.decided:
		s.decide(p)
	}
	s.proposals = slices.DeleteFunc(s.proposals, func(p *simulatedProposal) bool { return p.decided && p.answered })
}

func (s *simulation) decide(p *simulatedProposal) {
	p.decided, p.refused = true, true
	if p.over.Version != s.stored.Version {
		s.seen["stale version"]++
		return
	}
	for _, id := range slices.Sorted(maps.Keys(p.joining)) {
		if s.nodes[id].brokerEpoch != p.joining[id] {
			s.seen["ineligible"]++
			return
		}
	}
	if p.refused = false; p.answered {
		s.seen["stored after it was given up"]++
	}
	if len(p.joining) > 0 {
		s.seen["grown"]++
	} else if len(p.isr) < len(s.stored.ISR) {
		s.seen["shrunk"]++
	}
	s.store(s.stored.Leader, p.isr)
}

func (s *simulation) answer(p *simulatedProposal, lost bool) {
	p.answered = true
	switch n := p.from; {
	case n.leadership != p.leadership || n.view.Version != p.over.Version:
	case lost:
		s.lead(n, func(l *leadership) { l.lost(s.now) })
	case p.refused:
		s.lead(n, func(l *leadership) { l.refused(s.now) })
	}
}

func (s *simulation) check() {
	for _, id := range s.stored.ISR {
		if held := s.nodes[id].log; len(held) < len(s.committed) || !slices.Equal(held[:len(s.committed)], s.committed) {
			s.failf("node %d is in the ISR with %d records, and lacks some of the %d that are committed", id, len(held), len(s.committed))
		}
	}
}

func (s *simulation) heal() {
	for range 60 {
		s.now = s.now.Add(proposalPause)
		for _, n := range s.nodes {
			s.restart(n)
			s.learn(n)
			s.fetch(n)
			s.review(n)
		}
		for _, p := range s.proposals {
			if !p.decided {
				s.decide(p)
			}
			if !p.answered {
				s.answer(p, false)
			}
		}
		s.proposals = nil
		s.check()
	}
	for _, n := range s.nodes {
		if !slices.Contains(s.stored.ISR, n.id) || len(n.log) != len(s.committed) || n.highWatermark != int64(len(n.log)) {
			s.failf("without faults node %d stays at %d records and the high watermark %d, with %d committed", n.id, len(n.log), n.highWatermark, len(s.committed))
		}
	}
}
