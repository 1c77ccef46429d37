package logdir

import (
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/ottla/ottla/broker/internal/vfs"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/metadata"
)

func isOwnFile(name string) bool {
	name = strings.TrimSuffix(name, vfs.TempSuffix)
	const store, zooKeeperMark = "store", "zookeeper" // A broker without a data directory keeps these here.
	return name == lockFile || name == metaFile || name == store || name == zooKeeperMark ||
		slices.ContainsFunc(checkpointFiles(), func(f checkpointFile) bool { return f.name == name })
}

func partitionDir(name metadata.TopicPartition) string {
	return name.Topic + "-" + strconv.Itoa(int(name.Partition))
}

func parsePartitionDir(dir string) (name metadata.TopicPartition, ok bool) {
	dash := strings.LastIndexByte(dir, '-')
	number, err := strconv.ParseUint(dir[dash+1:], 10, 31)
	name = metadata.TopicPartition{Topic: dir[:max(dash, 0)], Partition: int32(number)}
	const kraftLog = "__cluster_metadata" // This looks like a topic in Kafka's directories, but is none.
	return name, err == nil && wire.CheckTopicName(name.Topic) == nil && name.Topic != kraftLog && partitionDir(name) == dir
}

// asideName is Kafka's TOPIC-N.HEX-suffix, with the topic cut to fit a file name.
func asideName(p *partition, suffix string) string {
	var unique [16]byte
	_, _ = rand.Read(unique[:]) // Read cannot fail.
	tail := fmt.Sprintf("-%d.%x%s", p.name.Partition, unique, suffix)
	return p.dir.file(p.name.Topic[:min(len(p.name.Topic), maxNameBytes-len(tail))] + tail)
}

func isSetAside(dir, suffix string) bool {
	rest, ok := strings.CutSuffix(dir, suffix)
	dot := strings.LastIndexByte(rest, '.')
	unique, err := hex.DecodeString(rest[dot+1:])
	_, isPartition := parsePartitionDir(rest[:max(dot, 0)])
	return ok && err == nil && len(unique) == 16 && isPartition
}
