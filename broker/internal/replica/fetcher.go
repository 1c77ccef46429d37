package replica

// A fetcher copies every partition that this node follows from one leader, with
// one Fetch request at a time on one connection.
//
// The leader parks a fetch until it has something to tell, but answers it as
// soon as another request arrives behind it. So a fetcher that is given a new
// partition sends a cheap one, and need not wait or connect again.

import (
	"context"
	"errors"
	"net"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/internal/backoff"
	"github.com/ottla/ottla/internal/conn"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

const (
	// firstRetry is short because most failures mean only that the leader hears of a change a moment after this node.
	firstRetry = 500 * time.Microsecond
	// quietRetries is how many failures in a row are not worth a warning. They take about a second.
	quietRetries = 11
)

type fetcher struct {
	manager *Manager
	leader  int32
	changed Waiter // changed is woken when a partition is added, or either node registers again.

	mu          sync.Mutex
	added       []*Partition
	connectedTo controller.Broker
	disconnect  context.CancelFunc // disconnect ends the connection to connectedTo.

	// The goroutine of run owns these.
	known        map[partitionKey]*fetchState
	due          []*fetchState // The positions of these partitions may differ from the leader's idea of them.
	fetchSession struct{ id, epoch int32 }
	listed       int // listed counts the partitions that the leader has been asked for.
	lastOrder    uint64
}

func (f *fetcher) add(p *Partition) {
	f.mu.Lock()
	f.added = append(f.added, p)
	f.mu.Unlock()
	f.changed.Wake()
}

// checkLeader gives up on a leader that has gone or come back, whose connection may never fail by itself.
func (f *fetcher) checkLeader() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if now, _ := f.manager.broker(f.leader); !now.Equal(f.connectedTo) {
		if f.disconnect != nil {
			f.disconnect()
		}
		f.changed.Wake()
	}
}

func (f *fetcher) run(ctx context.Context) {
	for failures := 0; ctx.Err() == nil; {
		var retry <-chan time.Time
		if worked, err := f.connectAndFetch(ctx); err != nil {
			if worked {
				failures = 0
			}
			retry = time.After(f.pause(failures))
			failures++
			if failures > quietRetries && f.manager.warnings.Allow() {
				f.manager.logger.Warn("cannot fetch from a leader; trying again", "leader", f.leader, "error", err)
			}
		}
		select {
		case <-f.changed:
			failures = 0
		case <-retry:
		case <-ctx.Done():
		}
	}
}

// Connect opens a connection to another node. Every request between nodes travels on one of these.
func (m *Manager) Connect(ctx context.Context, to controller.Broker) (*conn.Conn, error) {
	config := conn.Config{Dial: m.cluster.Dial, ClientID: m.clientID, Timeout: m.settings.SocketTimeout + m.settings.FetchWait}
	if m.cluster.Secure != nil {
		config = m.cluster.Secure(to, config)
	}
	return conn.Dial(ctx, net.JoinHostPort(to.Host, strconv.Itoa(int(to.Port))), config)
}

func (f *fetcher) pause(failures int) time.Duration {
	longest := f.manager.settings.FetchBackoff
	return backoff.Backoff{Min: min(firstRetry, longest), Max: longest}.Delay(failures)
}

// connectAndFetch fetches over one connection. It returns no error once there is nothing to fetch or nobody to fetch from.
func (f *fetcher) connectAndFetch(ctx context.Context) (worked bool, err error) {
	ctx, disconnect := context.WithCancel(ctx)
	defer disconnect()
	m := f.manager
	f.mu.Lock()
	leader, live := m.broker(f.leader)
	f.connectedTo, f.disconnect = leader, disconnect
	f.mu.Unlock()
	f.endFetchSession()
	f.plan()
	if !live || len(f.known) == 0 {
		return false, nil
	}
	c, err := m.Connect(ctx, leader)
	if err != nil {
		return false, err
	}
	defer c.Close()
	for {
		req := f.plan()
		if len(f.known) == 0 {
			return worked, nil
		}
		if !worked {
			req.MaxWaitMillis = 0 // The leader's last reply may have been lost with the last connection.
		}
		if f.listed == 0 {
			f.endFetchSession()
			err = f.backOff(ctx)
		} else {
			err = f.fetch(ctx, c, req)
			worked = worked || err == nil
		}
		if err != nil {
			return worked, err
		}
	}
}

func (f *fetcher) backOff(ctx context.Context) error {
	select {
	case <-time.After(f.untilRetry()):
	case <-f.changed:
	case <-ctx.Done():
	}
	return ctx.Err()
}

func (f *fetcher) fetch(ctx context.Context, c *conn.Conn, req *kmsg.FetchRequest) (err error) {
	req.Version, err = c.Version(kmsg.Fetch)
	if err != nil {
		return err
	}
	resp, answered := req.ResponseKind().(*kmsg.FetchResponse), make(chan error, 1)
	var frame *[]byte
	lend := func() *[]byte {
		frame = f.manager.frames.Get().(*[]byte)
		return frame
	}
	if err := f.send(ctx, c, req, resp, lend, func(err error) { answered <- err }); err != nil {
		return err
	}
	for changed := f.changed; ; changed = nil {
		select {
		case err := <-answered:
			if err != nil {
				return err
			}
			err = f.processResponse(resp)
			f.manager.frames.Put(frame)
			return err
		case <-changed:
			interruption := kmsg.NewPtrApiVersionsRequest()
			if err := f.send(ctx, c, interruption, interruption.ResponseKind(), nil, func(error) {}); err != nil {
				return err
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (f *fetcher) send(ctx context.Context, c *conn.Conn, req kmsg.Request, resp kmsg.Response, lend func() *[]byte, done func(error)) error {
	frame, err := wire.AppendRequest(make([]byte, 0, 512), req, 0, f.manager.clientID)
	if err != nil {
		return err
	}
	return c.SendLending(ctx, net.Buffers{frame}, resp, lend, done)
}

// noteResult leaves a partition that has failed out of the next fetches, so that it holds up no other.
func (f *fetcher) noteResult(fs *fetchState, err error) {
	if err == nil {
		fs.failures = 0
		return
	}
	fs.retryAt = time.Now().Add(f.pause(fs.failures))
	fs.failures++
	if (fs.failures > quietRetries || errors.Is(err, protocol.ErrCorruptMessage)) && f.manager.warnings.Allow() {
		id := fs.partition.id
		f.manager.logger.Warn("cannot copy a partition from its leader; trying again", "topic", id.Topic, "partition", id.Partition, "leader", f.leader, "error", err)
	}
}
