//go:build zookeeper

package zookeeper_test

import (
	"encoding/binary"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"
)

const opMulti = 14

// proxy stands between one session and the server, and breaks their connection on demand.
type proxy struct {
	addr string
	// down refuses connections, and drops the present one at its next frame.
	down atomic.Bool
	// loseRequest and loseAnswer break the connection at the next transaction.
	loseRequest, loseAnswer atomic.Bool
	// afterLoss, if set, runs before the client finds out.
	afterLoss func()
}

func newProxy(t *testing.T) *proxy {
	p, server := &proxy{}, serverAddr(t)
	p.addr = serve(t, func(client net.Conn) {
		upstream, err := net.Dial("tcp", server)
		if err != nil {
			t.Error(err)
			return
		}
		var doomed atomic.Uint32 // the xid whose answer is to be lost
		var both sync.WaitGroup
		both.Go(func() {
			p.relay(client, upstream, func(xid, op uint32) bool {
				if op == opMulti && p.loseAnswer.CompareAndSwap(true, false) {
					doomed.Store(xid)
				}
				return op == opMulti && p.loseRequest.CompareAndSwap(true, false)
			})
		})
		p.relay(upstream, client, func(xid, _ uint32) bool { return xid != 0 && xid == doomed.Load() })
		both.Wait()
	})
	return p
}

func (p *proxy) relay(from, to net.Conn, lose func(xid, op uint32) bool) {
	defer from.Close()
	defer to.Close()
	for {
		frame := make([]byte, 4)
		if _, err := io.ReadFull(from, frame); err != nil {
			return
		}
		frame = append(frame, make([]byte, binary.BigEndian.Uint32(frame))...)
		if _, err := io.ReadFull(from, frame[4:]); err != nil || p.down.Load() {
			return
		}
		if lose(binary.BigEndian.Uint32(frame[4:]), binary.BigEndian.Uint32(frame[8:])) {
			if p.afterLoss != nil {
				p.afterLoss()
			}
			return
		}
		if _, err := to.Write(frame); err != nil {
			return
		}
	}
}
