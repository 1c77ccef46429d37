package acltest

import (
	"reflect"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

// Requests returns the rule's request at each of its versions that api lists.
func (r Rule) Requests(api kmsg.ApiVersionsResponseApiKey, topicID [16]byte) (all []kmsg.Request) {
	const oldestProduce = 3 // brokers list older ones, and refuse them
	oldest := max(api.MinVersion, r.From)
	if r.Key == kmsg.Produce {
		oldest = oldestProduce
	}
	for version := oldest; version <= api.MaxVersion && (r.Below == 0 || version < r.Below); version++ {
		req := r.Key.Request()
		fill(reflect.ValueOf(req).Elem(), topicID)
		req.SetVersion(version)
		adjust(req)
		if r.Edit != nil {
			r.Edit(req)
		}
		all = append(all, req)
	}
	return all
}

// fill gives each list that names resources one entry. kmsg's field names are the same in every API.
func fill(entry reflect.Value, topicID [16]byte) {
	entry.Addr().Interface().(interface{ Default() }).Default()
	texts := map[string]string{
		"Topic": Topic, "Topics": Topic, "TopicNames": Topic, "SubscribedTopicNames": Topic, "ResourceName": Topic,
		"Group": Group, "Groups": Group, "GroupID": Group, "GroupIDs": Group, "CoordinatorKey": Group, "CoordinatorKeys": Group,
		"TransactionalID": Transaction, "TransactionalIDs": Transaction,
		"MemberID": "member", "Name": "nobody", "Principal": "User:nobody", "Host": "*", "ClientSoftwareName": "a", "ClientSoftwareVersion": "1",
	}
	lists := []string{"Partitions", "Dirs", "Resources", "Markers", "Transactions", "Creations", "Filters", "Deletions", "Members", "Users"}
	for field, value := range entry.Fields() {
		text, named := texts[field.Name]
		if value.Kind() == reflect.Slice && (named || slices.Contains(lists, field.Name)) {
			value.Set(reflect.MakeSlice(value.Type(), 1, 1))
			value = value.Index(0)
			if value.Kind() == reflect.Struct {
				fill(value, topicID)
				continue
			}
		}
		switch {
		case named && value.Kind() == reflect.Pointer:
			value.Set(reflect.ValueOf(&text))
		case named:
			value.SetString(text)
		case field.Name == "TopicID":
			value.Set(reflect.ValueOf(topicID))
		case slices.Contains([]string{"ResourceType", "Operation", "PermissionType"}, field.Name):
			value.SetInt(2) // a topic; all; deny
		case field.Name == "ResourcePatternType":
			value.SetInt(int64(kmsg.ACLResourcePatternTypeLiteral))
		}
	}
}

func adjust(req kmsg.Request) {
	switch req := req.(type) {
	case *kmsg.ProduceRequest:
		req.Acks, req.Topics[0].Partitions[0].Records = 1, batch(0, -1)
	case *kmsg.AlterClientQuotasRequest:
		req.Entries = []kmsg.AlterClientQuotasRequestEntry{{Entity: []kmsg.AlterClientQuotasRequestEntryEntity{{Type: "user", Name: new("nobody")}}}}
	case *kmsg.MetadataRequest:
		req.Topics[0].TopicID = [16]byte{}
	case *kmsg.DeleteTopicsRequest:
		req.Topics[0].TopicID = [16]byte{}
	case *kmsg.ConsumerGroupHeartbeatRequest:
		req.MemberEpoch = 5 // of no member, so that the group stays empty
	case *kmsg.ShareGroupHeartbeatRequest:
		req.MemberEpoch = 5
	case *kmsg.ShareFetchRequest:
		req.MaxRecords = 1
	case *kmsg.OffsetCommitRequest:
		req.MemberID = "" // which makes the group
	case *kmsg.SyncGroupRequest:
		req.ProtocolType, req.Protocol = new("consumer"), new("range") // Kafka asks for these first
	case *kmsg.OffsetFetchRequest:
		req.Groups[0].MemberID = nil
	case *kmsg.InitProducerIDRequest:
		req.TransactionTimeoutMillis = 60_000
	}
}

func batch(attributes wire.Attributes, producerID int64) []byte {
	now := time.Now().UnixMilli()
	sealed := wire.Batch(wire.AppendRecord(make([]byte, wire.BatchHeaderSize), 0, 0, nil, []byte("v"), nil))
	sealed.Seal(wire.BatchHeader{Attributes: attributes, Count: 1, BaseTime: now, MaxTime: now, ProducerID: producerID})
	return sealed
}

// Codes returns every error code in a response, zeros included.
func Codes(resp kmsg.Response) []protocol.Error {
	return appendCodes(nil, reflect.ValueOf(resp).Elem())
}

func appendCodes(codes []protocol.Error, entry reflect.Value) []protocol.Error {
	for field, value := range entry.Fields() {
		if field.Name == "ErrorCode" {
			codes = append(codes, protocol.Error(value.Int()))
		} else if value.Kind() == reflect.Slice && value.Type().Elem().Kind() == reflect.Struct {
			for i := range value.Len() {
				codes = appendCodes(codes, value.Index(i))
			}
		}
	}
	return codes
}
