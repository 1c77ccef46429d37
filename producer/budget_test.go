package producer

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

const modelLimit = 64 << 10

// budgetModel is a budget, and the buffers that have been charged to each of its accounts.
type budgetModel struct {
	budget
	pool     bufferPool
	nodes    [3]nodeAccount
	accounts [6]account
	buffers  [6][][]byte
	places   map[ticket]*place
}

func newBudgetModel(nodes int) *budgetModel {
	m := &budgetModel{budget: budget{limit: modelLimit, nodes: nodes}, places: map[ticket]*place{}}
	m.pool.budget = &m.budget
	for i := range m.accounts {
		m.setNode(&m.accounts[i], &m.nodes[i%nodes])
	}
	return m
}

func (m *budgetModel) claim(t *rapid.T) {
	i := rapid.IntRange(0, len(m.accounts)-1).Draw(t, "account")
	a := &m.accounts[i]
	c := claim{bytes: m.pool.capacityFor(rapid.IntRange(1, modelLimit/3).Draw(t, "bytes")), failing: a.failing}
	c.newTopic = a.node == nil && rapid.Bool().Draw(t, "new topic")
	first := m.failing == 0 || a.node != nil && a.node.bytes == 0
	switch answer := m.admit(a, c); {
	case answer != admitted && m.used == 0 && m.reserved == 0:
		t.Fatalf("an empty budget refused %+v", c)
	case answer == overLimit:
		p := m.waiting.newPlace()
		m.places[p.ticket] = p
		m.beginWait(p, lineKey{failing: c.failing}, c.bytes)
		return
	case answer == overShare:
		return
	}
	m.charge(a, c.bytes)
	m.buffers[i] = append(m.buffers[i], m.pool.get(c.bytes))
	share := modelLimit / 2
	if c.newTopic {
		share = modelLimit / 4 * 3
	}
	switch free := modelLimit - m.used; {
	case a.failing && !first && m.failing > share:
		t.Fatalf("failing accounts were allowed %d bytes", m.failing)
	case a.node != nil && m.budget.nodes > 1 && a.node.bytes > c.bytes && a.node.bytes > free:
		t.Fatalf("a node was allowed %d bytes, with %d free", a.node.bytes, free)
	case free < m.reserved && m.reserved <= modelLimit-m.failing:
		t.Fatalf("a claim left %d bytes free, with %d reserved", free, m.reserved)
	}
}

func (m *budgetModel) releaseOne(t *rapid.T) {
	i := rapid.IntRange(0, len(m.accounts)-1).Draw(t, "account")
	if len(m.buffers[i]) == 0 {
		return
	}
	buf := m.buffers[i][0]
	m.buffers[i] = m.buffers[i][1:]
	m.release(&m.accounts[i], cap(buf))
	m.pool.put(buf)
	for _, p := range m.places {
		if m.isFirst(p) && len(p.woken) == 0 {
			t.Fatalf("ticket %d was not woken by a release", p.ticket)
		}
	}
}

func (m *budgetModel) isFirst(p *place) bool {
	for _, other := range m.places {
		if other.key == p.key && other.ticket < p.ticket {
			return false
		}
	}
	return true
}

func (m *budgetModel) endOneWait(t *rapid.T) {
	p := m.places[ticket(rapid.Uint64Range(0, uint64(m.waiting.lastTicket)).Draw(t, "ticket"))]
	if p == nil {
		return
	}
	wasFirst := m.isFirst(p)
	m.endWait(p)
	m.waiting.leave(p)
	delete(m.places, p.ticket)
	for _, next := range m.places {
		if wasFirst && next.key == p.key && m.isFirst(next) && len(next.woken) == 0 {
			t.Fatalf("ticket %d was not woken when the one before it left", next.ticket)
		}
	}
}

func (m *budgetModel) move(t *rapid.T) {
	a := &m.accounts[rapid.IntRange(0, len(m.accounts)-1).Draw(t, "account")]
	var to *nodeAccount
	if node := rapid.IntRange(-1, m.budget.nodes-1).Draw(t, "node"); node >= 0 {
		to = &m.nodes[node]
	}
	m.setNode(a, to)
	m.setFailing(a, to == nil || rapid.Bool().Draw(t, "failing"))
}

func (m *budgetModel) checkTotals(t *rapid.T) {
	used, failing := 0, 0
	byNode := map[*nodeAccount]int{}
	for i, a := range m.accounts {
		held := 0
		for _, buf := range m.buffers[i] {
			held += cap(buf)
		}
		if a.bytes != held {
			t.Fatalf("account %d has %d bytes for buffers of %d", i, a.bytes, held)
		}
		used += held
		byNode[a.node] += held
		if a.failing {
			failing += held
		}
	}
	for i := range m.nodes {
		if m.nodes[i].bytes != byNode[&m.nodes[i]] {
			t.Fatalf("node %d has %d bytes, and its accounts %d", i, m.nodes[i].bytes, byNode[&m.nodes[i]])
		}
	}
	spare := 0
	for _, buf := range slices.Concat(m.pool.spares[:]...) {
		spare += cap(buf)
	}
	if m.used != used || m.failing != failing || m.pool.bytes != spare || used+spare > modelLimit {
		t.Fatalf("%d bytes are used, %d failing and %d spare; the budget has %d, %d and %d", used, failing, spare, m.used, m.failing, m.pool.bytes)
	}
	if m.reserved > 0 && m.places[m.reservedFor] == nil {
		t.Fatalf("%d bytes are reserved for nobody", m.reserved)
	}
}

func TestBudgetKeepsItsTotalsAndItsRules(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := newBudgetModel(rapid.IntRange(1, 3).Draw(t, "nodes"))
		t.Repeat(map[string]func(*rapid.T){
			"": m.checkTotals, "claim": m.claim, "claim more": m.claim, "release": m.releaseOne, "end a wait": m.endOneWait, "move": m.move,
		})
	})
}
