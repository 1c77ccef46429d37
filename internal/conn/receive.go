package conn

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

// armTimeout times the oldest call from now, as the broker starts on it only
// when it has answered those before and any throttle is over.
func (c *Conn) armTimeout() {
	var deadline time.Time
	if len(c.pending) > 0 {
		now := time.Now()
		deadline = now.Add(c.pending[0].timeout + max(c.throttledUntil.Sub(now), 0))
	}
	_ = c.socket.SetReadDeadline(deadline) // it fails only on a closed socket, and then so does the read
}

func (c *Conn) readLoop(socket io.Reader) {
	defer close(c.drained)
	in := bufio.NewReaderSize(socket, 8<<10)
	err := c.readReply(in, maxHandshakeSize)
	for err == nil {
		err = c.readReply(in, maxResponseSize)
	}
	err = c.end(err)
	c.mu.Lock()
	orphans := c.pending
	c.pending = nil
	c.mu.Unlock()
	for _, call := range orphans {
		call.done(err)
	}
}

func (c *Conn) readFrame(in io.Reader, limit int) (_ []byte, err error) {
	size, err := wire.ReadFrameSize(in, limit)
	if err != nil {
		return nil, err
	}
	var lend func() *[]byte
	c.mu.Lock()
	if len(c.pending) > 0 {
		lend = c.pending[0].lend
	}
	c.mu.Unlock()
	if lend == nil {
		return wire.ReadFrameBody(in, nil, size)
	}
	buffer := lend()
	*buffer, err = wire.ReadFrameBody(in, *buffer, size)
	return *buffer, err
}

func (c *Conn) readReply(in io.Reader, limit int) error {
	frame, err := c.readFrame(in, limit)
	c.mu.Lock()
	var oldest call
	if len(c.pending) > 0 {
		oldest = c.pending[0]
	}
	c.mu.Unlock()
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return fmt.Errorf("no answer within %v: %w", oldest.timeout, os.ErrDeadlineExceeded)
	case err == io.EOF:
		return errHungUp
	case err != nil:
		return err
	case oldest.resp == nil:
		return fmt.Errorf("%w: a reply came with no request waiting", protocol.ErrMalformed)
	}
	if err := wire.ParseResponse(frame, oldest.resp, oldest.id); err != nil {
		return err
	}
	c.mu.Lock()
	if throttled, ok := oldest.resp.(kmsg.ThrottleResponse); ok {
		c.heedThrottle(throttled.Throttle())
	}
	last := copy(c.pending, c.pending[1:])
	c.pending[last] = call{}
	c.pending = c.pending[:last]
	c.armTimeout()
	c.mu.Unlock()
	if !oldest.slotless {
		<-c.slots
	}
	c.replies.Add(1)
	oldest.done(nil)
	select {
	case c.replied <- struct{}{}:
	default:
	}
	return nil
}
