package wire

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/protocol"
)

type versionRange struct{ oldest, newest int16 }

// spoken lists the versions whose behaviour the SDK implements. It is kept by
// hand because kmsg's maxima move with every upgrade, and sending a version
// promises its behaviour.
var spoken = map[kmsg.Key]versionRange{
	kmsg.Produce:                      {3, 13},
	kmsg.Fetch:                        {4, 17},
	kmsg.ListOffsets:                  {1, 11},
	kmsg.Metadata:                     {4, 13}, // Version 4 is the first that can decline to create a topic.
	kmsg.OffsetCommit:                 {2, 10},
	kmsg.OffsetFetch:                  {1, 10},
	kmsg.FindCoordinator:              {0, 6},
	kmsg.JoinGroup:                    {1, 9},
	kmsg.Heartbeat:                    {0, 4},
	kmsg.LeaveGroup:                   {0, 5},
	kmsg.SyncGroup:                    {0, 5},
	kmsg.DescribeGroups:               {0, 6},
	kmsg.ListGroups:                   {0, 5},
	kmsg.SASLHandshake:                {1, 1}, // After version 0, tokens travel without Kafka's framing.
	kmsg.SASLAuthenticate:             {0, 2},
	kmsg.ApiVersions:                  {0, 4}, // Version 4 also lists the features that can be off.
	kmsg.CreateTopics:                 {2, 7},
	kmsg.DeleteTopics:                 {1, 6},
	kmsg.DeleteRecords:                {0, 2},
	kmsg.InitProducerID:               {0, 5},
	kmsg.OffsetForLeaderEpoch:         {2, 4},
	kmsg.AddPartitionsToTxn:           {0, 3}, // Later versions are for brokers.
	kmsg.AddOffsetsToTxn:              {0, 4},
	kmsg.EndTxn:                       {0, 5},
	kmsg.TxnOffsetCommit:              {0, 6},
	kmsg.DescribeConfigs:              {1, 4},
	kmsg.CreatePartitions:             {0, 3},
	kmsg.DeleteGroups:                 {0, 2},
	kmsg.IncrementalAlterConfigs:      {0, 1},
	kmsg.OffsetDelete:                 {0, 0},
	kmsg.ShareGroupDescribe:           {1, 1},
	kmsg.DescribeShareGroupOffsets:    {0, 1},
	kmsg.AlterShareGroupOffsets:       {0, 0},
	kmsg.DeleteShareGroupOffsets:      {0, 0},
	kmsg.DescribeCluster:              {0, 1},
	kmsg.ConsumerGroupHeartbeat:       {0, 1},
	kmsg.DescribeACLs:                 {1, 3},
	kmsg.CreateACLs:                   {1, 3},
	kmsg.DeleteACLs:                   {1, 3},
	kmsg.DescribeLogDirs:              {1, 4},
	kmsg.ElectLeaders:                 {1, 2}, // Version 0 cannot say which kind of election is meant.
	kmsg.AlterPartitionAssignments:    {0, 1},
	kmsg.ListPartitionReassignments:   {0, 0},
	kmsg.DescribeUserSCRAMCredentials: {0, 0},
	kmsg.AlterUserSCRAMCredentials:    {0, 0},
	kmsg.DescribeClientQuotas:         {0, 1},
	kmsg.AlterClientQuotas:            {0, 1},
	kmsg.CreateDelegationToken:        {1, 3},
	kmsg.RenewDelegationToken:         {1, 2},
	kmsg.ExpireDelegationToken:        {1, 2},
	kmsg.DescribeDelegationToken:      {1, 3},
	kmsg.AlterReplicaLogDirs:          {1, 2},
	kmsg.UpdateFeatures:               {1, 2}, // Version 0 would make a dry run's changes.
	kmsg.WriteTxnMarkers:              {0, 1},
	kmsg.DescribeProducers:            {0, 0},
	kmsg.DescribeTransactions:         {0, 0},
	kmsg.ListTransactions:             {0, 1},
	kmsg.ShareGroupHeartbeat:          {1, 1},
	kmsg.ShareFetch:                   {2, 2}, // Version 2 is the first that can renew a lock, and limit a fetch to so many records.
	kmsg.ShareAcknowledge:             {2, 2},
	kmsg.ConsumerGroupDescribe:        {0, 1},
}

// LastProduceByName is the last version of Produce before topic ids replace names.
const LastProduceByName = 12

// LastVersionFor returns the newest version that carries what req holds. Some
// versions replace a field with another, and kmsg leaves the old one out in silence.
func LastVersionFor(req kmsg.Request) int16 {
	unless := func(hasOldField bool, last int16) int16 {
		if hasOldField {
			return last
		}
		return req.MaxVersion()
	}
	switch r := req.(type) {
	case *kmsg.ProduceRequest:
		return unless(lacksID(r), LastProduceByName)
	case *kmsg.FetchRequest:
		return unless(slices.ContainsFunc(r.Topics, func(t kmsg.FetchRequestTopic) bool { return t.TopicID == [16]byte{} }), 12)
	case *kmsg.OffsetCommitRequest:
		return unless(lacksID(r), 9)
	case *kmsg.TxnOffsetCommitRequest:
		return unless(lacksID(r), 5)
	case *kmsg.OffsetFetchRequest:
		// Whoever asks for all of a group's offsets has no names for the ids in the answer.
		asksAll := slices.ContainsFunc(r.Groups, func(g kmsg.OffsetFetchRequestGroup) bool { return g.Topics == nil })
		return min(unless(len(r.Groups) == 0, 7), unless(asksAll || lacksID(r), 9))
	case *kmsg.FindCoordinatorRequest:
		return unless(len(r.CoordinatorKeys) == 0, 3)
	case *kmsg.LeaveGroupRequest:
		return unless(len(r.Members) == 0, 2)
	case *kmsg.DeleteTopicsRequest:
		return unless(len(r.Topics) == 0, 5)
	case *kmsg.AddPartitionsToTxnRequest:
		return unless(len(r.Transactions) == 0, 3)
	}
	return req.MaxVersion()
}

// Versions is what one broker offers.
type Versions struct {
	offered map[kmsg.Key]versionRange
}

// NewVersions indexes a broker's answer to ApiVersions.
func NewVersions(keys []kmsg.ApiVersionsResponseApiKey) Versions {
	offered := make(map[kmsg.Key]versionRange, len(keys))
	for _, k := range keys {
		offered[kmsg.Key(k.ApiKey)] = versionRange{k.MinVersion, k.MaxVersion}
	}
	return Versions{offered}
}

// Choose returns the newest version of an API, up to ceiling, that both the SDK
// and the broker speak. Its error matches protocol.ErrUnsupportedVersion.
func (v Versions) Choose(key kmsg.Key, ceiling int16) (int16, error) {
	ours, ok := spoken[key]
	if !ok {
		return 0, fmt.Errorf("this client does not speak %s: %w", key.Name(), protocol.ErrUnsupportedVersion)
	}
	ours.newest = min(ours.newest, ceiling)
	return v.newestIn(key, ours)
}

// NewestOffered is Choose for a request whose behaviour is the caller's concern, and not the SDK's.
func (v Versions) NewestOffered(key kmsg.Key, ceiling int16) (int16, error) {
	return v.newestIn(key, versionRange{0, ceiling})
}

func (v Versions) newestIn(key kmsg.Key, ours versionRange) (int16, error) {
	theirs, ok := v.offered[key]
	if !ok {
		return 0, fmt.Errorf("the broker does not offer %s: %w", key.Name(), protocol.ErrUnsupportedVersion)
	}
	version := min(ours.newest, theirs.newest)
	if version < max(ours.oldest, theirs.oldest) {
		return 0, fmt.Errorf("the broker offers %s v%d to v%d and this client needs v%d to v%d: %w",
			key.Name(), theirs.oldest, theirs.newest, ours.oldest, ours.newest, protocol.ErrUnsupportedVersion)
	}
	return version, nil
}
