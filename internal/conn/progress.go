package conn

// A broker works on one request of a connection at a time, so only the oldest
// call is timed. Its clock restarts when it becomes the oldest, when a piece of
// its request has been written, and when any byte arrives. The clock stands still
// during a throttle, in which the broker does not read. Writing a later request
// restarts nothing, since the system takes bytes for a dead link too.
//
// One timer serves the whole connection. Progress only moves the deadline on, so
// the timer is left alone, and set again when it finds that it has fired early.

import (
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// SilenceError ends a connection on which a call has made no progress for too long.
type SilenceError struct {
	// API is that of the request which was being timed.
	API kmsg.Key
	// Since is when something last moved.
	Since time.Time
	// Limit is the time that was allowed.
	Limit time.Duration
}

func (e *SilenceError) Error() string {
	return fmt.Sprintf("no answer within %v: the broker is stuck, or the connection has gone silent", e.Limit)
}

func (e *SilenceError) Unwrap() error { return os.ErrDeadlineExceeded }

// progress is guarded by Conn.mu.
type progress struct {
	movedAt  time.Time // The clock of the oldest call counts from here.
	heardAt  time.Time // The last byte from the broker arrived then.
	writing  bool      // A request is being written. It is timed even if it expects no reply.
	replying bool      // A reply has begun, so its request is no longer parked.

	watchdog *time.Timer
	firesAt  time.Time // It is zero while the watchdog is not set.
}

// deadline returns when the connection counts as silent, or the zero time if nothing is awaited. It needs mu.
func (c *Conn) deadline() (at time.Time, limit time.Duration) {
	switch p := &c.progress; {
	case len(c.pending) > 0 && p.replying:
		limit = c.pending[0].timeout
	case len(c.pending) > 0:
		limit = c.pending[0].timeout + c.pending[0].wait
	case p.writing:
		limit = c.cfg.Timeout
	default:
		return time.Time{}, 0
	}
	if c.throttledUntil.After(c.progress.movedAt) {
		return c.throttledUntil.Add(limit), limit
	}
	return c.progress.movedAt.Add(limit), limit
}

// setWatchdog has the watchdog fire no later than the deadline. It needs mu.
func (c *Conn) setWatchdog() {
	p := &c.progress
	at, _ := c.deadline()
	if at.IsZero() || c.err != nil || !p.firesAt.IsZero() && !at.Before(p.firesAt) {
		return
	}
	p.firesAt = at
	if p.watchdog == nil {
		p.watchdog = time.AfterFunc(time.Until(at), c.checkProgress)
	} else {
		p.watchdog.Reset(time.Until(at))
	}
}

// stopWatchdog needs mu.
func (c *Conn) stopWatchdog() {
	if c.progress.watchdog != nil {
		c.progress.watchdog.Stop()
	}
}

func (c *Conn) checkProgress() {
	c.mu.Lock()
	c.progress.firesAt = time.Time{}
	at, limit := c.deadline()
	silent := !at.IsZero() && !time.Now().Before(at)
	api := kmsg.Produce // No other request goes without a reply.
	if len(c.pending) > 0 {
		api = kmsg.Key(c.pending[0].resp.Key())
	}
	if !silent {
		c.setWatchdog()
	}
	c.mu.Unlock()
	if silent {
		// A reset drops what has yet to leave, which could otherwise arrive after the request that replaces it.
		if socket, ok := c.socket.(*net.TCPConn); ok {
			_ = socket.SetLinger(0) // Without it the connection is closed all the same.
		}
		_ = c.end(&SilenceError{API: api, Since: at.Add(-limit), Limit: limit}) // The calls get the error from the reader.
	}
}

// noteWriteBegun needs mu.
func (c *Conn) noteWriteBegun(id int32) {
	c.progress.writing = true
	if c.isOldest(id) {
		c.progress.movedAt = time.Now()
		c.setWatchdog()
	}
}

func (c *Conn) noteWritten(id int32, whole bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.progress.writing = !whole
	if c.isOldest(id) {
		c.progress.movedAt = time.Now()
	}
}

func (c *Conn) isOldest(id int32) bool { return len(c.pending) == 0 || c.pending[0].id == id }

// HeardAt returns when the last byte from the broker arrived.
func (c *Conn) HeardAt() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.progress.heardAt
}

// progressReader counts whatever arrives as progress.
type progressReader struct {
	from io.Reader
	conn *Conn
}

func (r progressReader) Read(p []byte) (int, error) {
	n, err := r.from.Read(p)
	if n > 0 {
		now := time.Now()
		r.conn.mu.Lock()
		r.conn.progress.movedAt, r.conn.progress.heardAt = now, now
		r.conn.mu.Unlock()
	}
	return n, err
}
