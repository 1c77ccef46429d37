package kerberos

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/ottla/ottla/internal/login"
)

const (
	// headStart is how long a KDC has to answer before the next is asked too.
	headStart = time.Second
	// kdcTimeout bounds a request whose context has no deadline.
	kdcTimeout   = 30 * time.Second
	maxReplySize = 1 << 20
)

// send returns the first answer from any of a realm's KDCs. It tries each over TCP, and then each over UDP.
func (c conf) send(ctx context.Context, realm string, request []byte) ([]byte, error) {
	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithTimeout(ctx, kdcTimeout)
	defer cancel()
	kdcs, err := c.findKDCs(ctx, realm)
	if err != nil {
		return nil, err
	}
	type result struct {
		reply []byte
		err   error
	}
	attempts := 2 * len(kdcs)
	results := make(chan result, attempts)
	var failures []string
	for started := 0; len(failures) < attempts; {
		if started < attempts {
			network, addr := []string{"tcp", "udp"}[started/len(kdcs)], kdcs[started%len(kdcs)]
			running.Go(func() {
				reply, err := ask(ctx, network, addr, request)
				if err == nil {
					err = passOver(addr, reply)
				}
				results <- result{reply, err}
			})
			started++
		}
		select {
		case r := <-results:
			if r.err == nil {
				return r.reply, nil
			}
			failures = append(failures, r.err.Error())
		case <-time.After(headStart):
		case <-ctx.Done():
			return nil, fmt.Errorf("no KDC of the realm %s has answered (%s)", realm, strings.Join(kdcs, ", "))
		}
	}
	return nil, fmt.Errorf("no KDC of the realm %s can be reached: %s", realm, strings.Join(failures, "; "))
}

func (c conf) findKDCs(ctx context.Context, realm string) (addrs []string, err error) {
	for _, value := range c.values["realms "+realm+" kdc"] {
		for addr := range strings.FieldsSeq(strings.ReplaceAll(value, ",", " ")) {
			if strings.HasPrefix(addr, "https://") {
				continue
			}
			addr = strings.TrimPrefix(strings.TrimPrefix(addr, "tcp/"), "udp/")
			if _, _, err := net.SplitHostPort(addr); err != nil {
				addr = net.JoinHostPort(strings.Trim(addr, "[]"), "88")
			}
			addrs = append(addrs, addr)
		}
	}
	if len(addrs) == 0 && c.allows("dns_lookup_kdc") {
		addrs, err = lookUpKDCs(ctx, realm)
	}
	if len(addrs) > 0 {
		return addrs, nil
	}
	if lookup, ok := errors.AsType[*net.DNSError](err); ok && !lookup.IsNotFound {
		return nil, fmt.Errorf("%s names no KDC for the realm %s: %w", c.name, realm, err)
	}
	return nil, login.Refusal("no KDC is known for the realm %s: check its spelling and capitals, "+
		"and give its kdc, as a host and not a proxy's URL, under [realms] in %s, or name another file in KRB5_CONFIG", realm, c.name)
}

func lookUpKDCs(ctx context.Context, realm string) (addrs []string, err error) {
	var records []*net.SRV
	for _, network := range []string{"tcp", "udp"} {
		if len(records) == 0 {
			_, records, err = net.DefaultResolver.LookupSRV(ctx, "kerberos", network, realm+".")
		}
	}
	for _, record := range records {
		addrs = append(addrs, net.JoinHostPort(record.Target, strconv.Itoa(int(record.Port))))
	}
	return addrs, err
}

func ask(ctx context.Context, network, addr string, request []byte) ([]byte, error) {
	socket, err := new(net.Dialer).DialContext(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })()
	if network == "udp" {
		return askByDatagram(socket, request)
	}
	if _, err := socket.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(request))), request...)); err != nil {
		return nil, err
	}
	var size uint32
	if err := binary.Read(socket, binary.BigEndian, &size); err != nil {
		return nil, fmt.Errorf("%s: %w", addr, err)
	}
	if size > maxReplySize {
		return nil, fmt.Errorf("%s does not answer as a KDC does", addr)
	}
	reply := make([]byte, size)
	if _, err := io.ReadFull(socket, reply); err != nil {
		return nil, fmt.Errorf("%s: %w", addr, err)
	}
	return reply, nil
}

func askByDatagram(socket net.Conn, request []byte) ([]byte, error) {
	if _, err := socket.Write(request); err != nil {
		return nil, err
	}
	reply := make([]byte, 1<<16)
	n, err := socket.Read(reply)
	if err != nil {
		return nil, err
	}
	return reply[:n], nil
}
