package brokertest

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/protocol"
)

// FailRequests answers the next so many requests that clients send to an API
// with an error, without serving them. The API has Kafka's name, such as
// "Produce", "Fetch", "OffsetCommit", "JoinGroup" or "EndTxn".
func (c *Cluster) FailRequests(api string, code protocol.Error, times int) *Fault {
	c.t.Helper()
	return c.newFault(fmt.Sprintf("FailRequests(%q, %d, %d)", api, code, times), times, func(f *Fault) (func(), error) {
		if code == 0 {
			return nil, errors.New("0 is no error; pass one such as protocol.ErrNotLeaderOrFollower")
		}
		return c.ambush(f, api, func(call *Call) {
			if f.hit() {
				call.Fail(code)
			}
		})
	})
}

// DropResponses serves clients' requests to an API, and closes the connection in
// place of the next so many responses that report success. The work is done, and
// the client cannot know it. The API is named as for FailRequests.
func (c *Cluster) DropResponses(api string, times int) *Fault {
	c.t.Helper()
	return c.newFault(fmt.Sprintf("DropResponses(%q, %d)", api, times), times, func(f *Fault) (func(), error) {
		return c.ambush(f, api, func(call *Call) {
			if succeeds(call) && f.hit() {
				call.Drop()
			}
		})
	})
}

// SilenceRequests loses the next so many requests that clients send to an API.
// Each one's connection stays open, and answers nothing more. The API is named as for FailRequests.
func (c *Cluster) SilenceRequests(api string, times int) *Fault {
	c.t.Helper()
	return c.newFault(fmt.Sprintf("SilenceRequests(%q, %d)", api, times), times, func(f *Fault) (func(), error) {
		return c.ambush(f, api, func(call *Call) {
			if f.hit() {
				f.silence(call)
			}
		})
	})
}

// SilenceResponses is DropResponses, except that each connection stays open, and answers nothing more.
func (c *Cluster) SilenceResponses(api string, times int) *Fault {
	c.t.Helper()
	return c.newFault(fmt.Sprintf("SilenceResponses(%q, %d)", api, times), times, func(f *Fault) (func(), error) {
		return c.ambush(f, api, func(call *Call) {
			if succeeds(call) && f.hit() {
				f.silence(call)
			}
		})
	})
}

// silence holds a call's connection up until the client leaves it or the fault ends, which closes it.
func (f *Fault) silence(call *Call) {
	select {
	case <-call.ctx.Done():
	case <-f.ended:
	}
	call.Drop()
}

// succeeds serves a call, and reports whether a response without errors is about to leave.
func succeeds(call *Call) bool {
	resp := call.Serve()
	return !call.dropped && call.ctx.Err() == nil && !reportsFailure(reflect.ValueOf(resp).Elem())
}

// ambush runs a hook on what clients send to one API, for as long as f lasts.
func (c *Cluster) ambush(f *Fault, api string, run func(*Call)) (remove func(), err error) {
	key, err := apiNamed(api)
	if err != nil {
		return nil, err
	}
	if f.limit < 1 {
		return nil, errors.New("it must happen at least once")
	}
	return c.addHook(&hook{
		wants: func(asked kmsg.Key) bool { return asked == key && f.lasts() },
		run: func(call *Call) {
			if sender(call.ClientID) == aClient {
				run(call)
			}
		},
	}), nil
}

func apiNamed(name string) (kmsg.Key, error) {
	for key := range kmsg.Key(kmsg.MaxKey + 1) {
		if strings.EqualFold(key.Name(), name) && key.Request() != nil {
			return key, nil
		}
	}
	return 0, errors.New(`Kafka has no such API; give a name such as "Produce", "Fetch" or "OffsetCommit"`) //nolint:staticcheck // Kafka is a name
}

func reportsFailure(part reflect.Value) bool {
	switch {
	case part.Kind() == reflect.Struct:
		for field, value := range part.Fields() {
			if field.Name == "ErrorCode" && value.Int() != 0 || field.IsExported() && reportsFailure(value) {
				return true
			}
		}
	case part.Kind() == reflect.Slice && part.Type().Elem().Kind() == reflect.Struct:
		for i := range part.Len() {
			if reportsFailure(part.Index(i)) {
				return true
			}
		}
	}
	return false
}

// traffic says what the nodes have been asked, for a test that waited for something else.
func (c *Cluster) traffic() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.requests) == 0 {
		return "the cluster has had no request"
	}
	var counts []string
	for _, key := range slices.Sorted(maps.Keys(c.requests)) {
		counts = append(counts, fmt.Sprintf("%d %s", c.requests[key], key.Name()))
	}
	return "the cluster's requests, its own included, were " + strings.Join(counts, ", ")
}
