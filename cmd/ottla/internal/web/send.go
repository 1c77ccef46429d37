package web

import (
	"context"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/producer"
)

type sendRequest struct {
	Topic     string         `json:"topic"`
	Partition *int32         `json:"partition"` // Nil leaves it to the key.
	Key       []byte         `json:"key"`
	Value     []byte         `json:"value"`
	Headers   []ottla.Header `json:"headers"`

	KeySchema   *schemaChoice `json:"keySchema"`
	ValueSchema *schemaChoice `json:"valueSchema"`
}

type sendReply struct {
	Partition int32 `json:"partition"`
	Offset    int64 `json:"offset"`
}

func sendRecord(ctx context.Context, v *userClient, req sendRequest) (sendReply, error) {
	// A topic that was deleted while the form was open must not come back by first use.
	if _, err := v.readable(ctx, req.Topic, req.Partition); err != nil {
		return sendReply{}, err
	}
	// The producer counts partitions by the client's metadata, and the topic may have grown since that was fetched.
	if _, err := v.client.Refresh(ctx, req.Topic); err != nil {
		return sendReply{}, explained(req.Topic, err)
	}
	key, err := v.encode(ctx, "key", req.KeySchema, req.Key)
	if err != nil {
		return sendReply{}, err
	}
	value, err := v.encode(ctx, "value", req.ValueSchema, req.Value)
	if err != nil {
		return sendReply{}, err
	}
	p, err := producer.New(v.client, producer.Config{MaxRecordBytes: maxBodyBytes, DeliveryTimeout: requestTimeout / 2})
	if err != nil {
		return sendReply{}, err
	}
	record := ottla.Record{Topic: req.Topic, Key: key, Value: value, Headers: req.Headers}
	var receipt producer.Receipt
	if req.Partition == nil {
		receipt, err = p.Send(ctx, record)
	} else {
		receipt, err = p.SendTo(ctx, *req.Partition, record)
	}
	_ = p.Close(ctx) // Send has told the outcome of the only record.
	return sendReply{Partition: receipt.Partition, Offset: receipt.Offset}, explained(req.Topic, err)
}
