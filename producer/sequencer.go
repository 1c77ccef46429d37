package producer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/internal/conn"
	"github.com/ottla/ottla/protocol"
)

// A sequencer decides under which producer id, epoch and sequence numbers batches are
// written. It is all that a Transactional changes on the way of a batch. Its methods
// need the producer's lock, except for configure and fetchIdentity.
type sequencer interface {
	// configure fits the requests of a new connection to the protocol in use.
	configure(*requestEncoder) error
	// needsIdentity reports whether a sender must call fetchIdentity before it writes.
	needsIdentity() bool
	fetchIdentity(context.Context, *conn.Conn) error
	// mayWrite reports whether a sender may write what it has queued. If not, the sender is woken when it may.
	mayWrite(*sender) bool
	// send numbers a sendable batch and puts it in flight, or reports false if it has no identity to give.
	send(*batch) bool
	// attemptEnded is called after the batch's queue has taken in the attempt.
	attemptEnded(sent sentBatch, a attempt, now time.Duration)
	// recordsFailed hears of each failure, and whether it leaves a gap in a sequence.
	recordsFailed(err error, leavesGap bool)
	// forget prepares for an idle topic's sequences to be dropped, or reports false if they must stay.
	forget(*topic) bool
}

// plainSequencer is for a producer without transactions. Each queue raises its own
// epoch after a failure, so this only provides the identity that they begin with.
type plainSequencer struct {
	p        *Producer
	identity identity
}

func (*plainSequencer) configure(*requestEncoder) error                { return nil }
func (*plainSequencer) mayWrite(*sender) bool                          { return true }
func (*plainSequencer) attemptEnded(sentBatch, attempt, time.Duration) {}
func (*plainSequencer) recordsFailed(error, bool)                      {}

func (s *plainSequencer) needsIdentity() bool { return s.identity.id < 0 && s.p.cfg.idempotent() }

// fetchIdentity asks the sender's own node, since any can answer and that one is known to be needed.
func (s *plainSequencer) fetchIdentity(ctx context.Context, c *conn.Conn) error {
	req := kmsg.NewPtrInitProducerIDRequest()
	req.TransactionTimeoutMillis = -1
	reply, err := c.Do(ctx, req, conn.Options{})
	if err != nil {
		return err
	}
	resp := reply.(*kmsg.InitProducerIDResponse)
	err = protocol.ErrorFor(resp.ErrorCode)
	switch {
	case errors.Is(err, protocol.ErrClusterAuthorizationFailed):
		err = errIdempotenceDenied
	case err == nil && resp.ProducerID < 0:
		err = protocol.ErrMalformed
	}
	if err != nil {
		return fmt.Errorf("get a producer id from %s: %w", c.Addr(), err)
	}
	s.p.mu.Lock()
	defer s.p.mu.Unlock()
	if s.identity.id < 0 {
		s.identity = identity{resp.ProducerID, resp.ProducerEpoch}
	}
	return nil
}

func (s *plainSequencer) send(b *batch) bool { return b.part.send(b, &s.identity) }

// forget moves on to an epoch that the topic has not used, as its sequences start from 0 if it comes back.
func (s *plainSequencer) forget(t *topic) bool {
	for _, part := range t.known {
		if used := part.upcoming.identity; used.id == s.identity.id && used.epoch >= s.identity.epoch {
			s.identity = used.bumped()
		}
	}
	return true
}
