package conn

import (
	"bufio"
	"context"
	"encoding/binary"
	"fmt"
	"math"
	"net"
	"time"
)

const (
	// pieceSize is the most that one write is given, since only a write that returns shows progress.
	pieceSize = 256 << 10
	// gatherSize is four full TLS records.
	gatherSize = 64 << 10
)

func (c *Conn) send(ctx context.Context, parts net.Buffers, call call) error {
	if err := c.awaitTurn(ctx); err != nil {
		return fmt.Errorf("%w (%w)", err, ErrNotSent)
	}
	defer func() { <-c.turn }()
	err := c.renewIfDue(ctx)
	if err == nil {
		err = c.write(ctx, parts, call)
	}
	if err != nil || call.resp == nil {
		<-c.slots
	}
	if err != nil {
		return fmt.Errorf("%w (%w)", err, ErrNotSent)
	}
	return nil
}

// write is for the holder of the turn. It returns an error only if it has written nothing.
func (c *Conn) write(ctx context.Context, parts net.Buffers, call call) error {
	id, err := c.register(call)
	if err != nil {
		return err
	}
	size := -4
	for _, part := range parts {
		size += len(part)
	}
	binary.BigEndian.PutUint32(parts[0], uint32(size))
	binary.BigEndian.PutUint32(parts[0][8:], uint32(id))

	// Half a frame cannot be taken back, so a cancelled write ends the connection.
	stop := context.AfterFunc(ctx, c.abandon)
	err = c.writeFrame(id, parts)
	if err != nil && c.tls != nil && c.replies.Load() == 0 {
		<-c.ended // In TLS 1.3 a client certificate is refused after the handshake, and the reader has the reason.
	}
	stop()
	if err != nil {
		err = c.end(err)
	}
	if call.resp == nil {
		call.done(err)
	}
	return nil
}

// writeFrame writes the frame of the call with the given id, a piece at a time.
func (c *Conn) writeFrame(id int32, parts net.Buffers) error {
	for written := 0; len(parts) > 0; {
		piece := c.pieceParts[:0]
		for room := pieceSize; room > 0 && len(parts) > 0; {
			part := parts[0][written:]
			if len(part) > room {
				part = part[:room]
				written += room
			} else {
				parts, written = parts[1:], 0
			}
			piece = append(piece, part)
			room -= len(part)
		}
		c.piece, c.pieceParts = piece, piece
		err := c.writePiece()
		clear(piece)
		if err != nil {
			return err
		}
		c.noteWritten(id, len(parts) == 0)
	}
	return nil
}

// writePiece gathers the parts for TLS, which has no vectored write, and would
// make a record and a system call of each part, however small.
func (c *Conn) writePiece() (err error) {
	switch {
	case c.tls == nil:
		_, err = c.piece.WriteTo(c.socket)
		return err
	case len(c.piece) == 1:
		_, err = c.tls.Write(c.piece[0])
		return err
	case c.gather == nil:
		c.gather = bufio.NewWriterSize(c.tls, gatherSize)
	}
	for _, part := range c.piece {
		_, _ = c.gather.Write(part) // Flush reports the error.
	}
	return c.gather.Flush()
}

// awaitTurn waits out a throttle, and takes a slot and the turn to write.
func (c *Conn) awaitTurn(ctx context.Context) error {
	if err := c.AwaitThrottle(ctx); err != nil {
		return err
	}
	if err := c.take(ctx, c.slots); err != nil {
		return err
	}
	err := c.take(ctx, c.turn)
	if err != nil {
		<-c.slots
	}
	return err
}

func (c *Conn) take(ctx context.Context, token chan<- struct{}) error {
	if ctx.Err() == nil {
		select {
		case token <- struct{}{}:
			return nil
		case <-c.ended:
			return c.Err()
		case <-ctx.Done():
		}
	}
	return fmt.Errorf("%s: %w", c.addr, ctx.Err())
}

// heedThrottle is called with mu held.
func (c *Conn) heedThrottle(millis int32, clientWaits bool) {
	if millis <= 0 {
		return
	}
	throttle := min(time.Duration(millis)*time.Millisecond, maxThrottle)
	if clientWaits {
		c.throttledUntil = time.Now().Add(throttle)
	}
	if c.cfg.OnThrottle != nil {
		c.cfg.OnThrottle(throttle)
	}
}

// AwaitThrottle waits for as long as the broker has asked this client to hold back.
func (c *Conn) AwaitThrottle(ctx context.Context) error {
	c.mu.Lock()
	until := c.throttledUntil
	c.mu.Unlock()
	if until.IsZero() || !time.Now().Before(until) {
		return nil
	}
	timer := time.NewTimer(time.Until(until))
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-c.ended:
		return c.Err()
	case <-ctx.Done():
		return fmt.Errorf("%s: throttled by the broker's quota: %w", c.addr, ctx.Err())
	}
}

func (c *Conn) register(call call) (id int32, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err != nil {
		return 0, c.err
	}
	call.id = c.nextID
	c.nextID = (c.nextID + 1) & math.MaxInt32
	if call.resp != nil {
		c.pending = append(c.pending, call)
	}
	c.noteWriteBegun(call.id)
	return call.id, nil
}
