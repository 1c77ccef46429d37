package differential_test

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"reflect"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

// probe talks to one broker for one run of a case, and keeps the answers.
type probe struct {
	t        *testing.T
	on       *target
	versions map[kmsg.Key]versionRange // our broker's, for the requests that surround those under test
	key      kmsg.Key
	version  int16
	now      int64 // in Unix milliseconds, and the same for both brokers

	addr       string
	conn       net.Conn
	aliases    aliases
	topicNames map[[16]byte]string
	transcript []exchange
}

type exchange struct {
	label  string
	answer any // see tree
}

func newProbe(t *testing.T, on *target, versions map[kmsg.Key]versionRange, key kmsg.Key, version int16, now time.Time) *probe {
	return &probe{
		t: t, on: on, versions: versions, key: key, version: version, now: now.UnixMilli(),
		addr: on.addr, aliases: aliases{}, topicNames: map[[16]byte]string{},
	}
}

// name returns a name for a topic, a group or a user that no other run has.
func (p *probe) name(suffix string) string {
	return fmt.Sprintf("api%dv%d-%s", p.key, p.version, suffix)
}

// with gives values to the fields of a request, whose others keep their defaults. A path goes
// through the first item of a list unless it says otherwise, as in "Topics.Partitions[1].Offset".
// Of several, the later wins.
type with map[string]any

// ask sends a request of the API and version under test, and records the answer.
func (p *probe) ask(label string, fields ...with) kmsg.Response {
	return p.record(label, p.key, p.version, fields)
}

// observe records the answer to another API's request, which shows what those under test have done.
func (p *probe) observe(label string, key kmsg.Key, fields ...with) kmsg.Response {
	return p.record(label, key, p.versions[key].newest, fields)
}

func (p *probe) record(label string, key kmsg.Key, version int16, fields []with) kmsg.Response {
	req := build(key, version, fields)
	resp := p.settled(req, isTransient)
	if resp == nil {
		p.transcript = append(p.transcript, exchange{label, "a closed connection"})
		return req.ResponseKind()
	}
	topics := reflect.ValueOf(req).Elem().FieldByName("Topics")
	everything := topics.IsValid() && topics.Len() == 0
	p.transcript = append(p.transcript, exchange{label, p.tree(reflect.ValueOf(resp), "", everything)})
	return resp
}

// setUp sends a request that must succeed.
func (p *probe) setUp(key kmsg.Key, fields ...with) kmsg.Response {
	resp := p.settled(build(key, p.versions[key].newest, fields), isTransient)
	if resp == nil || slices.Max(errorCodes(reflect.ValueOf(resp))) > 0 {
		p.stop("setting up with %s: %+v", key.Name(), resp)
	}
	return resp
}

// await repeats a request until its answer is ready. Kafka applies many changes after it has acknowledged them.
func (p *probe) await(ready func(kmsg.Response) bool, key kmsg.Key, fields ...with) {
	p.settled(build(key, p.versions[key].newest, fields), func(resp kmsg.Response) bool { return !ready(resp) })
}

func succeeded(resp kmsg.Response) bool { return slices.Max(errorCodes(reflect.ValueOf(resp))) == 0 }

func failed(resp kmsg.Response) bool { return !succeeded(resp) }

// isTransient reports whether a coordinator is not ready yet.
func isTransient(resp kmsg.Response) bool {
	return slices.ContainsFunc(errorCodes(reflect.ValueOf(resp)), func(code protocol.Error) bool {
		return code == protocol.ErrCoordinatorLoadInProgress || code == protocol.ErrCoordinatorNotAvailable ||
			code == protocol.ErrNotCoordinator || code == protocol.ErrConcurrentTransactions
	})
}

// errorCodes returns zero and every code in a response.
func errorCodes(v reflect.Value) []protocol.Error {
	codes := []protocol.Error{0}
	switch v = reflect.Indirect(v); v.Kind() {
	case reflect.Struct:
		for field, value := range v.Fields() {
			if field.Name == "ErrorCode" {
				codes = append(codes, protocol.Error(value.Int()))
			} else if value.Kind() == reflect.Slice && field.Type.Elem().Kind() == reflect.Struct {
				codes = append(codes, errorCodes(value)...)
			}
		}
	case reflect.Slice:
		for _, item := range v.Seq2() {
			codes = append(codes, errorCodes(item)...)
		}
	}
	return codes
}

func (p *probe) settled(req kmsg.Request, again func(kmsg.Response) bool) kmsg.Response {
	for deadline := time.Now().Add(patience); ; time.Sleep(5 * time.Millisecond) {
		resp := p.roundTrip(req)
		if resp == nil || !again(resp) {
			return resp
		}
		if time.Now().After(deadline) {
			p.stop("the answer to %+v stays %+v", req, resp)
		}
	}
}

// roundTrip returns nil if the broker closes the connection.
func (p *probe) roundTrip(req kmsg.Request) kmsg.Response {
	const correlationID = 7
	frame, err := wire.AppendRequest(nil, req, correlationID, "probe")
	if err == nil && p.conn == nil {
		p.conn, err = net.DialTimeout("tcp", p.addr, patience)
	}
	if err != nil {
		p.stop("%v", err)
	}
	_ = p.conn.SetDeadline(time.Now().Add(patience))
	if _, err = p.conn.Write(frame); err == nil {
		frame, err = wire.ReadFrame(p.conn, nil, 16<<20)
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		p.stop("no answer to %+v", req)
	} else if err != nil {
		p.hangUp()
		return nil
	}
	resp := req.ResponseKind()
	if err := wire.ParseResponse(frame, resp, correlationID); err != nil {
		p.stop("%v", err)
	}
	return resp
}

func (p *probe) hangUp() {
	if p.conn != nil {
		p.conn.Close()
		p.conn = nil
	}
}

// stop is Fatalf for the probe's own goroutine.
func (p *probe) stop(format string, args ...any) {
	p.t.Errorf("v%d on %s: %s", p.version, p.on.name, fmt.Sprintf(format, args...))
	runtime.Goexit()
}

func build(key kmsg.Key, version int16, layers []with) kmsg.Request {
	req := key.Request()
	req.SetVersion(version)
	if timed, ok := req.(interface{ SetTimeout(int32) }); ok {
		timed.SetTimeout(int32(patience.Milliseconds()))
	}
	for _, fields := range layers {
		for _, path := range slices.Sorted(maps.Keys(fields)) {
			set(reflect.ValueOf(req).Elem(), path, fields[path])
		}
	}
	return req
}

// empty is the value of a list that has no items and is not null.
type empty struct{}

func set(parent reflect.Value, path string, value any) {
	step, rest, deeper := strings.Cut(path, ".")
	name, position, _ := strings.Cut(strings.TrimSuffix(step, "]"), "[")
	field := parent.FieldByName(name)
	if !field.IsValid() {
		panic(fmt.Sprintf("%s has no field %s", parent.Type(), name))
	}
	if deeper {
		index, _ := strconv.Atoi(position)
		set(item(field, index), rest, value)
		return
	}
	switch v := value.(type) {
	case nil:
		field.SetZero()
	case empty:
		field.Set(reflect.MakeSlice(field.Type(), 0, 0))
	case topic: // for whichever the version sends
		set(parent, name, v.name)
		if parent.FieldByName("TopicID").IsValid() {
			set(parent, "TopicID", v.id)
		}
	default:
		if field.Kind() == reflect.Pointer {
			field.Set(reflect.New(field.Type().Elem()))
			field = field.Elem()
		}
		field.Set(reflect.ValueOf(value).Convert(field.Type()))
	}
}

// item returns the struct at a field, or at an index of it, and makes it with its defaults if it is missing.
func item(field reflect.Value, index int) reflect.Value {
	fresh := func() reflect.Value {
		made := reflect.New(field.Type().Elem())
		made.Interface().(interface{ Default() }).Default()
		return made
	}
	switch field.Kind() {
	case reflect.Slice:
		for field.Len() <= index {
			field.Set(reflect.Append(field, fresh().Elem()))
		}
		return field.Index(index)
	case reflect.Pointer:
		if field.IsNil() {
			field.Set(fresh())
		}
	}
	return reflect.Indirect(field)
}
