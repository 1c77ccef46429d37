package brokertest

import (
	"cmp"
	"reflect"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/protocol"
)

// failure builds the response in which all of req fails with code.
//
// A response repeats the lists of its request, and kmsg gives the two the same
// field names, so one walk serves every API.
func failure(req kmsg.Request, code protocol.Error) kmsg.Response {
	resp := req.ResponseKind()
	mirror(reflect.ValueOf(resp).Elem(), reflect.ValueOf(req).Elem(), code)
	if fetch, ok := resp.(*kmsg.FetchResponse); ok {
		switch code {
		case protocol.ErrFetchSessionIDNotFound, protocol.ErrInvalidFetchSessionEpoch, protocol.ErrFetchSessionTopicIDError:
			fetch.Topics = nil
		default:
			fetch.ErrorCode = 0 // this one is about the session alone
		}
	}
	return resp
}

// mirror fills a struct of a response from the part of the request that it
// answers: a struct, or a bare name or number.
func mirror(answer, asked reflect.Value, code protocol.Error) {
	for field, value := range answer.Fields() {
		switch field.Name {
		case "ErrorCode":
			value.SetInt(int64(code))
		case "BaseOffset", "Offset", "HighWatermark", "LowWatermark", "EndOffset", "NodeID", "ProducerEpoch":
			value.SetInt(-1)
		case "RecordBatches":
			value.SetBytes([]byte{})
		case "Topic", "TopicID", "Partition", "Group", "Key", "MemberID", "InstanceID", "ResourceType", "ResourceName":
			source := asked
			if asked.Kind() == reflect.Struct {
				source = asked.FieldByName(field.Name)
			}
			assign(value, source)
		case "Topics", "Partitions", "Groups", "Members", "Resources", "Coordinators":
			if asked.Kind() == reflect.Struct {
				mirrorList(value, askedList(asked, field.Name), code)
			}
		}
	}
}

func askedList(asked reflect.Value, name string) reflect.Value {
	otherNames := map[string]string{"Coordinators": "CoordinatorKeys", "Topics": "TopicNames"}
	if list := asked.FieldByName(cmp.Or(otherNames[name], name)); list.IsValid() && list.Len() > 0 {
		return list
	}
	return asked.FieldByName(name)
}

func mirrorList(answers, asked reflect.Value, code protocol.Error) {
	if asked.Kind() != reflect.Slice || answers.Kind() != reflect.Slice {
		return
	}
	for i := range asked.Len() {
		answer := reflect.New(answers.Type().Elem())
		if entry, ok := answer.Interface().(interface{ Default() }); ok {
			entry.Default()
			mirror(answer.Elem(), asked.Index(i), code)
			answers.Set(reflect.Append(answers, answer.Elem()))
		}
	}
}

func assign(field, source reflect.Value) {
	switch {
	case !source.IsValid():
	case source.Type() == field.Type():
		field.Set(source)
	case source.CanAddr() && source.Addr().Type() == field.Type():
		field.Set(source.Addr())
	}
}
