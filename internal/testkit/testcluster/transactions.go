package testcluster

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"net"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/internal/wire"
)

// TransactionProtocol is one of the two ways to run transactions.
type TransactionProtocol string

// A broker that offers the second still speaks the first.
const (
	OlderTransactions  TransactionProtocol = "older"
	KIP890Transactions TransactionProtocol = "kip890"
)

// OnBothTransactionProtocols runs a test once for each.
func OnBothTransactionProtocols(t *testing.T, test func(*testing.T, TransactionProtocol)) {
	for _, p := range []TransactionProtocol{OlderTransactions, KIP890Transactions} {
		t.Run(string(p), func(t *testing.T) { test(t, p) })
	}
}

// Apply returns settings under which a client chooses the protocol. The SDK has no
// switch for that, so for the older one the cluster's feature is hidden from it.
func (p TransactionProtocol) Apply(cfg ottla.Config) ottla.Config {
	if p != OlderTransactions {
		return cfg
	}
	dial := cfg.Dial
	if dial == nil {
		dial = new(net.Dialer).DialContext
	}
	cfg.Dial = func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := dial(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return &featureHider{Conn: conn}, nil
	}
	return cfg
}

// featureHider renames the feature in a connection's first reply, which is to ApiVersions.
type featureHider struct {
	net.Conn
	edited io.Reader
}

func (h *featureHider) Read(p []byte) (int, error) {
	if h.edited == nil {
		frame, err := wire.ReadFrame(h.Conn, nil, 1<<20)
		if err != nil {
			return 0, err
		}
		frame = bytes.ReplaceAll(frame, []byte("transaction.version"), []byte("some.other.features"))
		h.edited = io.MultiReader(bytes.NewReader(append(binary.BigEndian.AppendUint32(nil, uint32(len(frame))), frame...)), h.Conn)
	}
	return h.edited.Read(p)
}

// OfferKafka24Transactions has a cluster offer the transaction APIs only in the versions that Kafka 2.4 has.
func OfferKafka24Transactions(cluster *brokertest.Cluster) {
	newest := map[kmsg.Key]int16{
		kmsg.Produce: 8, kmsg.InitProducerID: 2, kmsg.AddPartitionsToTxn: 1, kmsg.AddOffsetsToTxn: 1, kmsg.EndTxn: 1, kmsg.TxnOffsetCommit: 2,
	}
	cluster.Intercept(func(call *brokertest.Call) {
		if call.Request.Key() != int16(kmsg.ApiVersions) {
			return
		}
		resp := call.Serve().(*kmsg.ApiVersionsResponse)
		resp.ApiKeys, resp.FinalizedFeatures = slices.Clone(resp.ApiKeys), nil
		for i, api := range resp.ApiKeys {
			if version, ok := newest[kmsg.Key(api.ApiKey)]; ok {
				resp.ApiKeys[i].MaxVersion = version
			}
		}
	})
}
