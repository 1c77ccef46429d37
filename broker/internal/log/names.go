package log

import (
	"encoding/base64"
	"fmt"
	"strconv"
	"strings"

	"github.com/ottla/ottla/metadata"
)

// The names in a partition's directory. All but abortsFile, unflushedSuffix and straySuffix are Kafka's.
const (
	topicIDFile = "partition.metadata"
	epochFile   = "leader-epoch-checkpoint"
	abortsFile  = "aborted-transactions-checkpoint"

	// These follow an offset of offsetDigits digits.
	logSuffix       = ".log"
	indexSuffix     = ".index"
	timeIndexSuffix = ".timeindex"
	txnIndexSuffix  = ".txnindex"
	snapshotSuffix  = ".snapshot"
	unflushedSuffix = ".unflushed" // the segment before this offset may be torn

	// These follow a whole name.
	deletedSuffix = ".deleted"
	cleanedSuffix = ".cleaned" // compaction is writing it
	swapSuffix    = ".swap"    // compaction has finished it
	straySuffix   = ".stray"   // a foreign file that was in a segment's way

	offsetDigits = 20
)

func (l *Log) offsetPath(offset int64, suffix string) string {
	return l.path(fmt.Sprintf("%0*d%s", offsetDigits, offset, suffix))
}

// splitName is the reverse of offsetPath.
func splitName(name string) (offset int64, suffix string, ok bool) {
	if len(name) <= offsetDigits || name[offsetDigits] != '.' {
		return 0, "", false
	}
	n, err := strconv.ParseUint(name[:offsetDigits], 10, 63)
	return int64(n), name[offsetDigits:], err == nil
}

const topicIDPrefix = "version: 0\ntopic_id: "

func encodeTopicID(id metadata.TopicID) []byte {
	return base64.RawURLEncoding.AppendEncode([]byte(topicIDPrefix), id[:])
}

func decodeTopicID(data []byte) (id metadata.TopicID, ok bool) {
	text, ok := strings.CutPrefix(strings.ReplaceAll(string(data), "\r", ""), topicIDPrefix)
	raw, err := base64.RawURLEncoding.DecodeString(strings.TrimSpace(text))
	if !ok || err != nil || len(raw) != len(id) {
		return id, false
	}
	return metadata.TopicID(raw), true
}
