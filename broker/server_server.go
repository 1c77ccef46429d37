package broker

import (
	"errors"
	"math"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/semaphore"

	"github.com/ottla/ottla/internal/backoff"
)

// acceptBackoff is the pause after a failed accept, as when file descriptors run out.
const acceptBackoff = 100 * time.Millisecond

// server accepts connections, and holds what they share.
type server struct {
	node *node
	apis map[kmsg.Key]api
	// memory is queued.max.request.bytes, which large requests take turns at.
	memory     *semaphore.Weighted
	memorySize int64
	// buffers holds *[]byte for Produce requests and for replies, so that an idle connection has neither.
	buffers sync.Pool
	// asking is read-locked by requests that come without a connection.
	asking sync.RWMutex

	mu        sync.Mutex
	byAddress map[netip.Addr]int // open connections
}

func newServer(n *node) *server {
	s := &server{node: n, byAddress: map[netip.Addr]int{}, memorySize: n.settings.queuedRequestBytes}
	if s.memorySize <= 0 {
		s.memorySize = math.MaxInt64
	}
	s.memory = semaphore.NewWeighted(s.memorySize)
	s.buffers.New = func() any { return new([]byte) }
	s.apis = n.apiTable()
	return s
}

// run returns once the node's context and every connection have ended, and its ports are free.
func (s *server) run() {
	var open sync.WaitGroup
	for _, l := range s.node.listeners {
		open.Go(func() { s.accept(l, &open) })
	}
	<-s.node.ctx.Done()
	for _, l := range s.node.listeners {
		_ = l.socket.Close() // here, since Accept may return before the port is free
	}
	open.Wait()
	s.awaitAsks()
}

func (s *server) accept(l *listener, open *sync.WaitGroup) {
	n := s.node
	var warnings backoff.Throttle
	for {
		socket, err := l.socket.Accept()
		if errors.Is(err, net.ErrClosed) {
			n.fail(err)
			return
		} else if err != nil {
			if warnings.Allow() {
				n.logger.Warn("cannot accept connections", "error", err)
			}
			n.sleep(acceptBackoff)
			continue
		}
		remote, _ := netip.ParseAddrPort(socket.RemoteAddr().String())
		from := remote.Addr().Unmap().WithZone("")
		if setting, limit, ok := s.enter(l, from); !ok {
			if warnings.Allow() {
				n.logger.Warn("refusing connections, as "+setting+" is reached", setting, limit, "remote", from)
			}
			_ = socket.Close()
			continue
		}
		open.Go(func() { s.serve(socket, l, from) })
	}
}

func (s *server) takeBuffer() *[]byte { return s.buffers.Get().(*[]byte) }

func (s *server) returnBuffer(buffer *[]byte) {
	const largestKept = 8 << 20
	if cap(*buffer) <= largestKept {
		s.buffers.Put(buffer)
	}
}
