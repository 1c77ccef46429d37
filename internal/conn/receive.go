package conn

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

func (c *Conn) readLoop(socket io.Reader) {
	defer close(c.drained)
	in := bufio.NewReaderSize(progressReader{socket, c}, 8<<10)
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

func (c *Conn) readReply(in io.Reader, limit int) error {
	size, err := wire.ReadFrameSize(in, limit)
	if err == io.EOF {
		return errHungUp
	} else if err != nil {
		return err
	}
	oldest, began := c.beginReply()
	frame, err := oldest.readFrame(in, size)
	switch {
	case err != nil:
		return err
	case c.answersSkipped(frame, oldest.id):
		c.skipReply()
		return nil
	case oldest.resp == nil:
		return fmt.Errorf("%w: a reply came with no request waiting", protocol.ErrMalformed)
	}
	if oldest.onReply != nil {
		oldest.onReply(size, time.Since(began))
	}
	if err := wire.ParseResponse(frame, oldest.resp, oldest.id); err != nil {
		return err
	}
	c.finishCall(oldest)
	return nil
}

// beginReply returns the oldest call. If there is none, it returns one without a response, with the id that the next will have.
func (c *Conn) beginReply() (oldest call, began time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.progress.replying = true
	c.setWatchdog()
	if len(c.pending) == 0 {
		return call{id: c.nextID}, c.progress.heardAt
	}
	return c.pending[0], c.progress.heardAt
}

func (c *call) readFrame(in io.Reader, size int) (_ []byte, err error) {
	if c.lend == nil {
		return wire.ReadFrameBody(in, nil, size)
	}
	buffer := c.lend()
	*buffer, err = wire.ReadFrameBody(in, *buffer, size)
	return *buffer, err
}

// answersSkipped reports whether a frame answers a request that expected no reply,
// as Azure Event Hubs does with acks=0. Those have the ids between the last reply's and awaited.
func (c *Conn) answersSkipped(frame []byte, awaited int32) bool {
	if len(frame) < 4 {
		return false
	}
	id := int32(binary.BigEndian.Uint32(frame))
	return id >= 0 && (id-c.firstUnanswered)&math.MaxInt32 < (awaited-c.firstUnanswered)&math.MaxInt32
}

func (c *Conn) skipReply() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.progress.replying = false
}

func (c *Conn) finishCall(oldest call) {
	c.firstUnanswered = (oldest.id + 1) & math.MaxInt32
	c.mu.Lock()
	if throttled, ok := oldest.resp.(kmsg.ThrottleResponse); ok {
		c.heedThrottle(throttled.Throttle())
	}
	last := copy(c.pending, c.pending[1:])
	c.pending[last] = call{}
	c.pending = c.pending[:last]
	c.progress.replying, c.progress.movedAt = false, time.Now()
	c.setWatchdog()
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
}
