package producer

// A budget accounts for Config.BufferBytes. It is a state machine without I/O or
// clocks. Each byte is charged to one account, and the budget alone keeps the
// totals for the producer, for each node and for what is failing.
//
// It admits a claim by these rules, so that trouble in one place cannot stop the rest:
//
//  1. The total stays within the limit.
//  2. Failing accounts hold at most half. A node that holds nothing may pass that, to
//     be tried again. So may a topic that nothing is known of, up to three quarters,
//     as there can be any number of those.
//  3. One node of several leaves as much free as it holds. A node that has gone
//     silent could otherwise fill the buffer long before a timeout gives it away.
//  4. Room is reserved for the caller that has waited longest, whom smaller
//     records would otherwise starve.
type budget struct {
	limit   int
	used    int // This counts records that have no answer, or whose callback has not run.
	failing int // This is the part of used that failing accounts hold.
	nodes   int

	reserved    int
	reservedFor ticket
	waiting     waitingLines
}

// What a batch, a waiting record and a listener cost beside the bytes of the records.
const (
	batchOverhead    = 256
	waitingOverhead  = 128
	listenerOverhead = 40
)

// account is the memory of one partition, of one topic's waiting records, or of the callbacks that are due.
type account struct {
	bytes   int
	node    *nodeAccount // It is nil while there is no leader.
	failing bool
}

// nodeAccount is the sum of the accounts of the partitions that one node leads.
type nodeAccount struct{ bytes int }

// claim asks for more memory in an account.
type claim struct {
	bytes    int
	failing  bool // An empty account's own flag can be out of date, so the claim has one.
	newTopic bool // The cluster has not yet been asked about the topic.
}

// admission is the answer to a claim.
type admission int8

const (
	admitted admission = iota
	overShare
	overLimit
	// A node's pace, and not the budget, gives these two. A guess may delay a record but not refuse it.
	overPace
	overGuessedPace
	// behindOthers is for a Send that has not had its turn.
	behindOthers
)

func (m *budget) admit(a *account, c claim) admission {
	free := m.limit - m.used - c.bytes
	untried := a.node != nil && a.node.bytes == 0 || c.newTopic && a.bytes == 0 && m.failing+c.bytes <= m.limit/4*3
	switch {
	case c.failing && !untried && m.failing > 0 && m.failing+c.bytes > m.limit/2:
		return overShare
	case a.node != nil && m.nodes > 1 && a.node.bytes > 0 && a.node.bytes+c.bytes > free:
		return overShare
	case free < 0:
		return overLimit
	case free < m.reserved && (m.reserved <= m.limit-m.failing || c.failing):
		// A reservation that failing accounts keep from being met holds up only them.
		return overShare
	}
	return admitted
}

// charge adds to an account, whether or not a claim was admitted.
func (m *budget) charge(a *account, bytes int) {
	a.bytes += bytes
	m.used += bytes
	if a.failing {
		m.failing += bytes
	}
	if a.node != nil {
		a.node.bytes += bytes
	}
}

func (m *budget) release(a *account, bytes int) {
	m.charge(a, -bytes)
	m.waiting.wakeFirst()
}

func (m *budget) setFailing(a *account, failing bool) {
	switch {
	case failing == a.failing:
		return
	case failing:
		m.failing += a.bytes
	default:
		m.failing -= a.bytes
	}
	a.failing = failing
	m.waiting.wakeAll()
}

func (m *budget) setNode(a *account, node *nodeAccount) {
	if a.node != nil {
		a.node.bytes -= a.bytes
	}
	a.node = node
	if node != nil {
		node.bytes += a.bytes
	}
}

// beginWait puts a refused call in line. It reserves so many bytes, unless an earlier ticket has the reservation.
func (m *budget) beginWait(p *place, key lineKey, reserve int) {
	if reserve > 0 && (m.reserved == 0 || p.ticket < m.reservedFor) {
		m.reserved, m.reservedFor = reserve, p.ticket
	}
	m.waiting.join(p, key)
}

// endWait gives up a call's reservation. It wakes those whom that held back, as it may not be renewed.
func (m *budget) endWait(p *place) {
	if m.reservedFor == p.ticket {
		m.reserved, m.reservedFor = 0, 0
		m.waiting.wakeFirst()
	}
}
