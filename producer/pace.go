package producer

import (
	"math"
	"time"
)

// A pace measures how fast one node takes records, whether the link, the broker or a
// quota sets that. It is a state machine without I/O or clocks. Sizes are before compression.
//
// A full buffer can take a slow link longer than DeliveryTimeout to carry. Every record
// would then reach the head of its queue just in time to expire in flight. So:
//
//  1. A node's backlog is held to what it takes in a third of DeliveryTimeout.
//  2. A request, and all that are in flight, are held to what it takes in a small part of any timeout.
//  3. A batch that cannot be answered before its deadline is not sent.
//
// Light traffic shows only that a node is at least so fast, and before any response
// nothing is known. The first rule is then a guess. It may delay a caller until the
// next response, but it refuses no record until the node has proved to be saturated.
//
// A quota lets a first burst through at full speed. So when heavy traffic begins, the
// backlog may also grow only in step with what the node has taken, which is a guess too.
type pace struct {
	deliveryTimeout time.Duration

	samples [paceSamples]sample
	count   int           // This many samples have ever been taken.
	since   time.Duration // The next sample begins here.

	inFlight   int // This is in bytes.
	backlogged int // So many responses in a row have found a backlog.
	taken      int // The node has answered so many bytes in all.
	// A caller that can wait does so above backlogLimit. Others are refused above rateLimit, which is no lower.
	backlogLimit, rateLimit int
	// reliefs counts the responses that have left the backlog within its limit. Each lets
	// in every caller that was waiting, so that a busy one cannot starve the others.
	reliefs uint64
}

const (
	// There are more samples than a throttle lets requests through at once.
	paceSamples = 8
	// assumedRate, in bytes a second, stands until a node has had heavy traffic, or has been watched for a while.
	assumedRate = 50_000
	// quotaBurst is how much of a quota Kafka lets through at once, with its default windows.
	// So a node that has taken some bytes can take as many again in this time.
	quotaBurst = 11 * time.Second
	// No limit is set below a batch of the default size.
	smallestLimit = 256 << 10
	largeBacklog  = 1 << 20
	// Two sizes of up to this can be added without overflow.
	mostBytes = math.MaxInt / 4
)

// sample is a request, and the time for which the node was busy with it alone.
type sample struct {
	bytes int
	took  time.Duration
}

func (s sample) isHeavy() bool { return s.bytes >= smallestLimit/2 }

func newPace(deliveryTimeout time.Duration) pace {
	first := firstBacklogLimit(deliveryTimeout)
	return pace{deliveryTimeout: deliveryTimeout, backlogLimit: first, rateLimit: first}
}

func firstBacklogLimit(deliveryTimeout time.Duration) int {
	return bytesIn(deliveryTimeout/3, assumedRate)
}

func bytesIn(d time.Duration, rate float64) int {
	return int(min(max(rate*d.Seconds(), smallestLimit), mostBytes))
}

func (p *pace) sent(bytes int, now time.Duration) {
	if p.inFlight == 0 {
		p.since = max(p.since, now)
	}
	p.inFlight += bytes
}

// lost notes a request that ended without a response.
func (p *pace) lost(bytes int, now time.Duration) {
	p.inFlight -= bytes
	p.since = now
}

// answered notes a response, and the node's backlog when it came. The node is
// busy with the request until then, or until the end of the throttle that it asks for.
func (p *pace) answered(bytes, backlog int, busyUntil time.Duration) {
	p.inFlight -= bytes
	p.samples[p.count%paceSamples] = sample{bytes, max(busyUntil-p.since, 0)}
	p.count++
	p.since = max(p.since, busyUntil)
	p.backlogged++
	if backlog < min(p.backlogLimit/2, largeBacklog) {
		p.backlogged = 0
	}
	p.taken = min(p.taken+bytes, mostBytes)
	p.rateLimit = bytesIn(p.deliveryTimeout/3, p.rate())
	p.backlogLimit = p.rateLimit
	if p.total().isHeavy() {
		growth := bytesIn(max(p.deliveryTimeout/3, quotaBurst), float64(p.taken)/quotaBurst.Seconds())
		p.backlogLimit = min(p.rateLimit, firstBacklogLimit(p.deliveryTimeout)+growth)
	}
}

// isSaturated reports whether the node, and not the callers, has set the pace.
func (p *pace) isSaturated() bool { return p.backlogged >= 2 }

// refuses reports whether a backlog is more than the node has shown that it can take.
func (p *pace) refuses(backlog int) bool { return p.isSaturated() && backlog > p.rateLimit }

func (p *pace) total() (total sample) {
	for _, s := range p.samples {
		total.bytes += s.bytes
		total.took += s.took
	}
	return total
}

// rate is in bytes a second.
func (p *pace) rate() float64 {
	total := p.total()
	rate := float64(total.bytes) / max(total.took, 1).Seconds()
	if !total.isHeavy() && total.took < p.deliveryTimeout/8 {
		return max(rate, assumedRate)
	}
	return rate
}

func (p *pace) requestLimit(requestTimeout time.Duration) int {
	return bytesIn(min(requestTimeout, p.deliveryTimeout/4)/16, p.rate())
}

// isLinkFull reports whether another request would only queue behind those in flight.
// Its batches are better off in their queues, where they can be withdrawn or overtaken.
func (p *pace) isLinkFull(requestTimeout time.Duration) bool {
	return p.inFlight > smallestLimit && p.inFlight > bytesIn(min(requestTimeout, p.deliveryTimeout/4)/4, p.rate())
}

// timeToAnswer returns how much time the batches of a request need to have left. Too high
// a figure would fail records that could be delivered. So it goes by the fastest sample, and
// one pause of the broker changes nothing. A small request shows the delay of a link and
// not its rate, so it is scaled up far only if large ones are there to bound the result.
func (p *pace) timeToAnswer(bytes int) time.Duration {
	const margin, mostScale = 1.5, 8
	if p.count < 2 {
		return 0
	}
	samples := p.samples[:min(p.count, paceSamples)]
	heavy := 0
	for _, s := range samples {
		if s.isHeavy() {
			heavy++
		}
	}
	least := float64(p.deliveryTimeout / 2)
	for _, s := range samples {
		scale := float64(p.inFlight+bytes) / float64(s.bytes)
		if heavy < 2 {
			scale = min(scale, mostScale)
		}
		least = min(least, margin*scale*float64(s.took))
	}
	return time.Duration(least)
}
