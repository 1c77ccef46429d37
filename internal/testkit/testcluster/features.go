package testcluster

import (
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Feature is something that the oldest brokers that the SDK supports lack.
type Feature string

// The features that tests depend on.
const (
	TransactionalOffsets Feature = "offsets in transactions" // Kafka 2.5
	EpochBumps           Feature = "epoch bumps"             // 2.5
	ListedGroupStates    Feature = "states in group lists"   // 2.6
	ClientQuotas         Feature = "requests for quotas"     // 2.6
	TopicIDs             Feature = "topic ids"               // 2.8
	TransactionAdmin     Feature = "lists of transactions"   // 3.0
	TieredOffsets        Feature = "tiered offsets"          // 3.9
	KIP890               Feature = "KIP-890 transactions"    // 4.0
	ConsumerProtocol     Feature = "the consumer protocol"   // 4.0
	ShareGroups          Feature = "share groups"            // 4.2, which can renew locks
	OffsetsByTopicID     Feature = "offsets by topic id"     // 4.4
)

// Lacks begins the reason with which Need skips a test.
const Lacks = "the broker lacks "

// Has reports whether the cluster offers the request that brought a feature.
func (c *Cluster) Has(t testing.TB, feature Feature) bool {
	t.Helper()
	first := map[Feature]struct {
		key     kmsg.Key
		version int16
	}{
		TransactionalOffsets: {kmsg.TxnOffsetCommit, 3},
		EpochBumps:           {kmsg.InitProducerID, 3},
		ListedGroupStates:    {kmsg.ListGroups, 4},
		TopicIDs:             {kmsg.Metadata, 10},
		TransactionAdmin:     {kmsg.ListTransactions, 0},
		KIP890:               {kmsg.EndTxn, 5},
		ConsumerProtocol:     {kmsg.ConsumerGroupHeartbeat, 1},
		ShareGroups:          {kmsg.ShareFetch, 2},
		OffsetsByTopicID:     {kmsg.TxnOffsetCommit, 6},
		ClientQuotas:         {kmsg.AlterClientQuotas, 0},
		TieredOffsets:        {kmsg.ListOffsets, 9},
	}[feature]
	offered := c.Do(t, &kmsg.ApiVersionsRequest{Version: 2}).(*kmsg.ApiVersionsResponse).ApiKeys
	return slices.ContainsFunc(offered, func(api kmsg.ApiVersionsResponseApiKey) bool {
		return kmsg.Key(api.ApiKey) == first.key && api.MaxVersion >= first.version
	})
}

// Need skips the rest of a test on a cluster without a feature. The interop module allows that only on older brokers.
func (c *Cluster) Need(t testing.TB, feature Feature) {
	t.Helper()
	if !c.Has(t, feature) {
		t.Skip(Lacks + string(feature))
	}
}
