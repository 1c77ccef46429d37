package broker_test

import (
	"encoding/binary"
	"io"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

func TestApiVersionsListsWhatIsServedAndAnswersANewerVersionInV0(t *testing.T) {
	_, w := startRig(t)
	tooNew := do[*kmsg.ApiVersionsResponse](w, &kmsg.ApiVersionsRequest{Version: 6})
	hasCode(t, "v6", tooNew.ErrorCode, protocol.ErrUnsupportedVersion)
	equal(t, "version to try", []int16{tooNew.Version, tooNew.ApiKeys[0].ApiKey, tooNew.ApiKeys[0].MaxVersion}, []int16{0, 18, 5})

	req := &kmsg.ApiVersionsRequest{Version: 4, ClientSoftwareName: "test", ClientSoftwareVersion: "(devel)"}
	hasCode(t, "bad software version", do[*kmsg.ApiVersionsResponse](w, req).ErrorCode, protocol.ErrInvalidRequest)
	req.ClientSoftwareVersion = "1.0"
	produce := do[*kmsg.ApiVersionsResponse](w, req).ApiKeys[0]
	equal(t, "Produce", []int16{produce.ApiKey, produce.MinVersion, produce.MaxVersion}, []int16{0, 0, 13})
}

func framed(parts ...[]byte) []byte {
	body := slices.Concat(parts...)
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body...)
}

func header(key kmsg.Key, version int16, flexible bool) []byte {
	return wire.RequestHeader{Key: int16(key), Version: version}.AppendTo(nil, flexible)[4:]
}

func stating(size uint32, start []byte) []byte {
	return append(binary.BigEndian.AppendUint32(nil, size), start...)
}

func allocatedBy(f func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestAMalformedFrameClosesItsConnectionCheaplyAndSaysWhy(t *testing.T) {
	produceStart := slices.Concat(header(kmsg.Produce, 7, false), []byte{0xff, 0xff, 0, 1, 0, 0, 0, 0})
	for name, test := range map[string]struct {
		sent   []byte
		logged string
	}{
		"negative size":        {stating(1<<31, nil), "states -2147483648 bytes"},
		"size over the limit":  {stating(1<<30, nil), "limit is 104857600"},
		"empty frame":          {framed(), "0 bytes"},
		"HTTP":                 {[]byte("GET / HTTP/1.1\r\n\r\n"), "GET"},
		"TLS":                  {[]byte{0x16, 3, 1, 2, 0}, "TLS"},
		"short header":         {framed([]byte{0, 3, 0}), "header"},
		"unknown API":          {framed(header(999, 0, false)), "API 999"},
		"API not served":       {framed(header(kmsg.EndTxn, 0, false)), "EndTxn"},
		"old message format":   {framed(header(kmsg.Produce, 2, false)), "Produce v3 to v13, not v2"},
		"version too new":      {framed(header(kmsg.Metadata, 99, true)), "not v99"},
		"large for its API":    {stating(90<<20, header(kmsg.Metadata, 1, false)), "over the limit of 8388608"},
		"overstated array":     {framed(header(kmsg.Metadata, 1, false), []byte{0x7f, 0xff, 0xff, 0xff}), "Metadata v1"},
		"overstated tags":      {framed(header(kmsg.Metadata, 12, true), []byte{0, 0, 0, 0xff, 0xff, 0xff, 0xff, 0x0f}), "Metadata v12"},
		"overstated topics":    {framed(produceStart, []byte{0, 2, 0, 0}, make([]byte, 150_000)), "more than it holds"},
		"a flood of topics":    {framed(produceStart, []byte{0, 4, 0, 0}, make([]byte, 6<<18)), "more than 200000"},
		"overstated records":   {framed(produceStart, []byte{0, 0, 0, 1, 0, 1, 't', 0, 0, 0, 1, 0, 0, 0, 0, 0x7f, 0, 0, 0}), "more than it holds"},
		"a body that is late":  {stating(100<<20, produceStart), ""},
		"a frame that is late": {[]byte{0, 0}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r, w := startRig(t)
				if used := allocatedBy(func() { _, _ = w.Write(test.sent); w.expectClosed() }); used > 4<<20 {
					t.Errorf("allocated %d bytes", used)
				}
				synctest.Wait()
				mentions(t, r.logged, test.logged)
				r.connect().create("still-served", 1)
			})
		})
	}
}

// Each advertised version gets its empty request, a filled one, and that with random bytes changed.
func TestNoRequestMakesAHandlerPanic(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := startRig(t, "connections.max.idle.ms=-1")
		random := rand.New(rand.NewPCG(1, 2))
		name := kmsg.StringPtr("t")
		filled := map[int16]kmsg.Request{}
		for _, req := range []kmsg.Request{
			produceRequest("t", 0, batchOf("v")), fetchRequest("t", 0, 0), metadataRequest(0, "t"),
			&kmsg.ListOffsetsRequest{Topics: []kmsg.ListOffsetsRequestTopic{{Topic: "t", Partitions: []kmsg.ListOffsetsRequestTopicPartition{{}}}}},
			&kmsg.DeleteRecordsRequest{Topics: []kmsg.DeleteRecordsRequestTopic{{Topic: "t", Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{}}}}},
			&kmsg.CreateTopicsRequest{ValidateOnly: true, Topics: []kmsg.CreateTopicsRequestTopic{topicRequest("u", 1, "retention.ms=1")}},
			&kmsg.DeleteTopicsRequest{TopicNames: []string{"u"}, Topics: []kmsg.DeleteTopicsRequestTopic{{}}},
			&kmsg.CreatePartitionsRequest{Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: "t", Count: 3, Assignment: []kmsg.CreatePartitionsRequestTopicAssignment{{}}}}},
			&kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: ofBroker, ResourceName: "0"}}},
			&kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{
				{ResourceType: ofTopic, ResourceName: "t", Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "cleanup.policy", Op: 2, Value: name}}},
			}},
		} {
			filled[req.Key()] = req
		}
		w.create("t", 2)
		for _, api := range do[*kmsg.ApiVersionsResponse](w, kmsg.NewPtrApiVersionsRequest()).ApiKeys {
			for version := api.MinVersion; version <= api.MaxVersion; version++ {
				req := kmsg.RequestForKey(api.ApiKey)
				if req.SetVersion(version); api.ApiKey != int16(kmsg.Produce) {
					do[kmsg.Response](w, req)
				}
				if filled[api.ApiKey] != nil {
					req = filled[api.ApiKey]
					req.SetVersion(version)
				}
				for changes := range 12 {
					frame, _ := wire.AppendRequest(nil, req, 0, "")
					for range min(changes, 1+changes%3) {
						frame[8+random.IntN(len(frame)-8)] = []byte{0, 1, 0x7f, 0x80, 0xff}[random.IntN(5)]
					}
					other := r.connect()
					_, _ = other.Write(frame)
					synctest.Wait()
					other.Close()
				}
			}
		}
		if strings.Contains(r.logged.String(), "panic") {
			t.Fatal("a handler panicked")
		}
		w.create("still-served", 1)
	})
}

func TestPipelinedRequestsAreAnsweredInOrderBehindAParkedOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, w := startRig(t)
		w.create("t", 1)
		parked := fetchRequest("t", 0)
		parked.MaxWaitMillis = 1000
		w.send(parked)
		write := produceRequest("t", 0, batchOf(strings.Repeat("x", 5000)))
		for range 20 {
			w.send(write)
		}
		equal(t, "fetched", len(receive[*kmsg.FetchResponse](w, parked).Topics[0].Partitions[0].RecordBatches), 0)
		for offset := range int64(20) {
			equal(t, "offset", receive[*kmsg.ProduceResponse](w, write).Topics[0].Partitions[0].BaseOffset, offset)
		}
	})
}

func TestAParkedRequestEndsWhenItsClientGoes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := startRig(t, "max.connections=1")
		w.create("t", 1)
		parked := fetchRequest("t", 0)
		parked.MaxWaitMillis = 3_600_000
		w.send(parked)
		w.send(metadataRequest(1))
		r.connect().expectClosed()
		mentions(t, r.logged, "max.connections")

		w.Close()
		synctest.Wait()
		r.connect().create("the-slot-is-free", 1)
	})
}

func TestAnIdleConnectionIsClosedButAParkedOneIsNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, w := startRig(t, "connections.max.idle.ms=5000")
		w.create("t", 1)
		parked, start := fetchRequest("t", 0), time.Now()
		parked.MaxWaitMillis = 20_000
		w.fetch(parked)
		w.expectClosed()
		equal(t, "closed after", time.Since(start), 25*time.Second)
	})
}

func TestLargeRequestsTakeTurnsAtMemoryWhileSmallOnesPass(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := startRig(t, "queued.max.request.bytes=4000000", "message.max.bytes=4000000")
		w.create("t", 1)
		stalled, start := r.connect(), time.Now()
		_, _ = stalled.Write(stating(3_000_000, header(kmsg.Produce, 7, false)))
		synctest.Wait()

		w.produce("t", batchOf(strings.Repeat("x", 1_000_000)))
		equal(t, "wait of a request of the usual size", time.Since(start), 0)
		w.produce("t", batchOf(strings.Repeat("x", 3_000_000)))
		equal(t, "wait of a large one", time.Since(start), time.Minute)
		_, err := stalled.Read(make([]byte, 1))
		equal(t, "the stalled sender is dropped", err == io.EOF, true)
	})
}
