package checker

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/ottla/ottla/broker/brokertest"
)

// uplink is one client's own way to the cluster, which can fail apart from the others'.
type uplink struct {
	cluster *brokertest.Cluster
	strays  sync.WaitGroup

	mu         sync.Mutex
	thawAt     time.Time
	generation int       // connections of an earlier one are stranded
	deliverAt  time.Time // until then
}

// freeze holds up all that the client sends, as a pause of its process would.
func (u *uplink) freeze(d time.Duration) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.thawAt = time.Now().Add(d)
}

// strand holds up what is sent on the connections that are open now, while new
// ones work. So a request arrives after its own retry, and after those that followed.
func (u *uplink) strand(d time.Duration) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.generation++
	u.deliverAt = time.Now().Add(d)
}

func (u *uplink) dial(ctx context.Context, network, address string) (net.Conn, error) {
	socket, err := u.cluster.Dial(ctx, network, address)
	if err != nil {
		return nil, err
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	return &uplinkConn{Conn: socket, uplink: u, generation: u.generation, closed: make(chan struct{})}, nil
}

type uplinkConn struct {
	net.Conn
	uplink     *uplink
	generation int
	closed     chan struct{}
	once       sync.Once

	stranded []byte // guarded by uplink.mu; once there is any, the connection is deliver's to close
}

func (c *uplinkConn) Write(p []byte) (int, error) {
	u := c.uplink
	u.mu.Lock()
	frozen, late := time.Until(u.thawAt), time.Until(u.deliverAt)
	if c.stranded != nil || c.generation < u.generation && late > 0 && len(p) > 0 {
		defer u.mu.Unlock()
		if c.stranded == nil {
			u.strays.Go(func() { c.deliver(late) })
		}
		c.stranded = append(c.stranded, p...)
		return len(p), nil
	}
	u.mu.Unlock()
	if frozen > 0 {
		select {
		case <-time.After(frozen):
		case <-c.closed:
		}
	}
	return c.Conn.Write(p)
}

func (c *uplinkConn) deliver(after time.Duration) {
	time.Sleep(after)
	c.uplink.mu.Lock()
	stranded := c.stranded
	c.uplink.mu.Unlock()
	_ = c.SetWriteDeadline(time.Time{})
	_, _ = c.Conn.Write(stranded) // the node may have gone
	time.Sleep(time.Second)       // or it would see the connection end, and drop the requests
	_ = c.Conn.Close()
}

func (c *uplinkConn) Close() error {
	defer c.once.Do(func() { close(c.closed) })
	c.uplink.mu.Lock()
	defer c.uplink.mu.Unlock()
	if c.stranded != nil {
		return c.SetReadDeadline(time.Unix(1, 0)) // which ends the client's read
	}
	return c.Conn.Close()
}
