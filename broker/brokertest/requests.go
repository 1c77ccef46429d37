package brokertest

import (
	"errors"
	"reflect"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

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
func (l *hookList) ambush(f *Fault, api string, run func(*Call)) (remove func(), err error) {
	key, err := apiNamed(api)
	if err != nil {
		return nil, err
	}
	if f.limit < 1 {
		return nil, errors.New("it must happen at least once")
	}
	return l.add(&hook{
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
