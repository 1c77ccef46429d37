package memnet

import (
	"bytes"
	"io"
	"net"
	"os"
	"sync"
	"time"
)

// bufferSize is how much one direction holds before its writer waits.
const bufferSize = 256 << 10

// stream is one direction of a connection.
type stream struct {
	writing chan struct{} // held for a whole Write, so that writes do not interleave

	mu            sync.Mutex
	changed       chan struct{} // nil while nobody waits
	data          bytes.Buffer
	readerClosed  bool
	writerClosed  bool
	readDeadline  time.Time
	writeDeadline time.Time

	bottlenecks []*Bottleneck // The narrowest is first.
	// The first reserved bytes of data have passed the narrowest bottleneck at reservedAt.
	reserved   int
	reservedAt time.Time
}

func (s *stream) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	s.wake()
}

func (s *stream) wake() {
	if s.changed != nil {
		close(s.changed)
		s.changed = nil
	}
}

// wait releases mu until the stream changes or the deadline passes.
func (s *stream) wait(deadline time.Time) {
	if s.changed == nil {
		s.changed = make(chan struct{})
	}
	changed := s.changed
	s.mu.Unlock()
	defer s.mu.Lock()
	if deadline.IsZero() {
		<-changed
		return
	}
	timer := time.NewTimer(time.Until(deadline))
	defer timer.Stop()
	select {
	case <-changed:
	case <-timer.C:
	}
}

func passed(deadline time.Time) bool {
	return !deadline.IsZero() && !time.Now().Before(deadline)
}

func (s *stream) read(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for {
		switch {
		case s.readerClosed:
			return 0, net.ErrClosed
		case passed(s.readDeadline):
			return 0, os.ErrDeadlineExceeded
		}
		size, wakeAt := s.readable()
		switch {
		case size > 0 || len(p) == 0:
			size = min(size, len(p))
			s.reserved = max(s.reserved-size, 0)
			s.wake()
			return s.data.Read(p[:size])
		case s.writerClosed && s.data.Len() == 0 && !s.isSilent():
			return 0, io.EOF
		}
		if wakeAt.IsZero() || !s.readDeadline.IsZero() && s.readDeadline.Before(wakeAt) {
			wakeAt = s.readDeadline
		}
		s.wait(wakeAt)
	}
}

func (s *stream) write(p []byte) (int, error) {
	s.writing <- struct{}{}
	defer func() { <-s.writing }()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, b := range s.bottlenecks {
		if b.OnWrite != nil {
			b.OnWrite()
		}
	}
	for written := 0; ; s.wait(s.writeDeadline) {
		switch {
		case s.writerClosed:
			return written, net.ErrClosed
		case passed(s.writeDeadline):
			return written, os.ErrDeadlineExceeded
		case s.readerClosed && !s.isSilent():
			return written, ErrReset
		}
		if n := min(len(p)-written, bufferSize-s.data.Len()); n > 0 {
			s.data.Write(p[written : written+n])
			written += n
			s.wake()
		}
		if written == len(p) {
			return written, nil
		}
	}
}

type conn struct {
	local, remote addr
	in, out       *stream
}

func newPair(clientAddr, serverAddr addr) (client, server *conn) {
	up := &stream{writing: make(chan struct{}, 1)}
	down := &stream{writing: make(chan struct{}, 1)}
	return &conn{local: clientAddr, remote: serverAddr, in: down, out: up},
		&conn{local: serverAddr, remote: clientAddr, in: up, out: down}
}

func (c *conn) Read(p []byte) (int, error) {
	n, err := c.in.read(p)
	return n, c.opError("read", err)
}

func (c *conn) Write(p []byte) (int, error) {
	n, err := c.out.write(p)
	return n, c.opError("write", err)
}

func (c *conn) opError(op string, err error) error {
	if err == nil || err == io.EOF {
		return err
	}
	return &net.OpError{Op: op, Net: "tcp", Source: c.local, Addr: c.remote, Err: err}
}

// Close lets the peer read what was already written, as TCP does.
func (c *conn) Close() error {
	c.in.update(func() { c.in.readerClosed, c.in.data = true, bytes.Buffer{} })
	c.out.update(func() { c.out.writerClosed = true })
	return nil
}

func (c *conn) LocalAddr() net.Addr  { return c.local }
func (c *conn) RemoteAddr() net.Addr { return c.remote }

func (c *conn) SetDeadline(t time.Time) error {
	_ = c.SetReadDeadline(t)
	return c.SetWriteDeadline(t)
}

func (c *conn) SetReadDeadline(t time.Time) error {
	c.in.update(func() { c.in.readDeadline = t })
	return nil
}

func (c *conn) SetWriteDeadline(t time.Time) error {
	c.out.update(func() { c.out.writeDeadline = t })
	return nil
}
