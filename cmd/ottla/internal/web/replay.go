package web

import (
	"context"
	"fmt"
	"net/http"

	"github.com/ottla/ottla/cmd/ottla/internal/offsets"
	"github.com/ottla/ottla/cmd/ottla/internal/replay"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/producer"
)

// maxLetterBytes is what `ottla replay` sends, so that the topic's own limit decides.
const maxLetterBytes = 16 << 20

type replayRequest struct {
	recordRequest
	// RetryTopic, unless empty, gets the letter in place of the topic that it came from.
	RetryTopic string `json:"retryTopic"`
	// Previewed is the progress that the user has seen and agreed to. Without it nothing is sent.
	Previewed string `json:"previewed"`
}

type replayReply struct {
	replay.Row
	// Progress is where the letter lies for `ottla replay`: "passed", "next", or "ahead" of letters that still wait.
	Progress string `json:"progress"`
}

// replayLetter sends one dead letter back. It moves the progress of `ottla replay`
// only past the very next letter, since the progress is one offset and would hide any before it.
func replayLetter(ctx context.Context, v *userClient, req replayRequest) (reply replayReply, _ error) {
	held, err := v.holding(ctx, req.recordRequest)
	if err != nil {
		return reply, err
	}
	r := replay.Replay{
		Client: v.client, Admin: v.admin, StepTimeout: requestTimeout,
		Producer: producer.Config{MaxRecordBytes: maxLetterBytes, DeliveryTimeout: requestTimeout / 2},
		Topic:    req.Topic, Partitions: []int32{req.Partition}, RetryTopic: req.RetryTopic, Again: true,
		From: offsets.Position{Kind: offsets.AtOffset, Offset: req.Offset},
		To:   offsets.Position{Kind: offsets.AtOffset, Offset: req.Offset + 1},
	}
	rows, _, err := r.Survey(ctx)
	if err != nil {
		return reply, explainedForPage(req.Topic, err)
	} else if len(rows) == 0 {
		return reply, httpErrorf(http.StatusNotFound, "partition %d has no record at offset %d; retention or compaction may have removed it", req.Partition, req.Offset)
	}
	reply.Row = rows[0]
	switch tp := (metadata.TopicPartition{Topic: req.Topic, Partition: req.Partition}); {
	case r.Progress(reply.Group, tp) > req.Offset:
		reply.Progress = "passed"
	case isFirst(ctx, v, req.recordRequest, max(r.Progress("", tp), held.from)):
		reply.Progress = "next"
	default:
		reply.Progress = "ahead"
	}
	if req.Previewed == "" {
		return reply, nil
	} else if reply.Progress == "passed" && req.Previewed != "passed" {
		return reply, httpErrorf(http.StatusConflict, "another replay has passed this letter since the preview, so nothing was sent; look at the new one")
	}
	r.KeepProgress = reply.Progress != "next"
	err = r.Send(ctx)
	if err != nil && r.Sent > 0 {
		return reply, fmt.Errorf("the letter was sent, but that could not be noted, so `ottla replay` will send it again: %w", err)
	}
	return reply, explained(reply.To, err)
}

// isFirst reports whether nothing can be read between an offset and the record. Transaction markers may lie there.
func isFirst(ctx context.Context, v *userClient, record recordRequest, from int64) bool {
	first := firstRecords(ctx, v, record.Topic, map[int32]span{record.Partition: {from, record.Offset + 1}})
	return len(first) == 1 && first[0].Offset == record.Offset
}
