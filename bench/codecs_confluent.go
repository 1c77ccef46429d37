//go:build cgo

package main

import (
	"errors"

	"github.com/confluentinc/confluent-kafka-go/v2/schemaregistry"
	"github.com/confluentinc/confluent-kafka-go/v2/schemaregistry/serde"
	"github.com/confluentinc/confluent-kafka-go/v2/schemaregistry/serde/avrov2"
	"github.com/confluentinc/confluent-kafka-go/v2/schemaregistry/serde/protobuf"

	"github.com/ottla/ottla/schema"
)

// confluentSerializers come with their default settings, under which they derive the
// schema for every record, and tuned: with the subject's latest version, and caches on.
func confluentSerializers(url string) (serializers []serializer, _ error) {
	client, err := schemaregistry.NewClient(schemaregistry.NewConfig(url))
	if err != nil {
		return nil, err
	}
	for _, tuned := range []bool{false, true} {
		name, topicSuffix := "confluent-kafka-go", "-derived"
		writing, reading := *serde.NewSerializerConfig(), *serde.NewDeserializerConfig()
		if tuned {
			name, topicSuffix = name+", tuned", ""
			writing.AutoRegisterSchemas, writing.UseLatestVersion = false, true
			writing.SubjectNameStrategyType, reading.SubjectNameStrategyType = serde.TopicNameStrategyType, serde.TopicNameStrategyType
		}
		writeAvro, err1 := avrov2.NewSerializer(client, serde.ValueSerde, &avrov2.SerializerConfig{SerializerConfig: writing})
		readAvro, err2 := avrov2.NewDeserializer(client, serde.ValueSerde, &avrov2.DeserializerConfig{DeserializerConfig: reading})
		writeProto, err3 := protobuf.NewSerializer(client, serde.ValueSerde, &protobuf.SerializerConfig{SerializerConfig: writing, CacheSchemas: tuned})
		readProto, err4 := protobuf.NewDeserializer(client, serde.ValueSerde, &protobuf.DeserializerConfig{DeserializerConfig: reading})
		if err := errors.Join(err1, err2, err3, err4); err != nil {
			return nil, err
		}
		a, p := typicalOrders()
		serializers = append(serializers,
			confluentSerializer(serializer{format: schema.Avro, client: name}, topicSuffix, writeAvro, readAvro, a),
			confluentSerializer(serializer{format: schema.Protobuf, client: name}, topicSuffix, writeProto, readProto, p))
	}
	return serializers, nil
}

func confluentSerializer[T any](s serializer, topicSuffix string, write serde.Serializer, read serde.Deserializer, order *T) serializer {
	topic := string(s.format) + topicSuffix
	s.encode = func() ([]byte, error) { return write.Serialize(topic, order) }
	s.decode = func(data []byte) (any, error) {
		into := new(T)
		return into, read.DeserializeInto(topic, data, into)
	}
	return s
}
