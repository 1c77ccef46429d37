package log

import (
	"encoding/base64"
	"fmt"
	"log/slog"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"github.com/ottla/ottla/broker/internal/vfs"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

// These are the names in a partition's directory. All but abortsFile, unflushedSuffix and straySuffix are Kafka's.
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
	unflushedSuffix = ".unflushed" // The segment before this offset may be torn.

	// These follow a whole name.
	deletedSuffix = ".deleted"
	cleanedSuffix = ".cleaned" // Compaction is writing the file.
	swapSuffix    = ".swap"    // Compaction has finished the file.
	straySuffix   = ".stray"   // The file is foreign, and was in a segment's way.

	offsetDigits = 20
)

// directory is where a partition's files are. Its log and the slices of that log share it.
type directory struct {
	env       *Env
	partition string // This is the directory's first name, TOPIC-N.

	mu       sync.RWMutex
	location string
	// closed says that the names at location may by now be another log's.
	closed bool
}

var errLogClosed = refuse(protocol.ErrNotLeaderOrFollower, "the log was closed during the read")

// path returns the path of a file in the directory, or of the directory itself for "".
func (d *directory) path(name string) string {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return filepath.Join(d.location, name)
}

func (d *directory) offsetPath(offset int64, suffix string) string {
	return d.path(offsetName(offset, suffix))
}

func (d *directory) logger() *slog.Logger { return d.env.Logger.With("partition", d.partition) }

func (d *directory) sync() error { return d.env.FS.SyncDir(d.path("")) }

// open is safe while the directory is being moved.
func (d *directory) open(name string) (vfs.File, error) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	if d.closed {
		return nil, errLogClosed
	}
	return d.env.FS.Open(filepath.Join(d.location, name))
}

func (d *directory) moveTo(location string) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	err := d.env.FS.Rename(d.location, location)
	if err == nil {
		d.location = location
	}
	return err
}

func (d *directory) close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.closed = true
}

func (d *directory) removeFiles(base int64, suffixes ...string) error {
	for _, suffix := range suffixes {
		if err := vfs.RemoveIfExists(d.env.FS, d.offsetPath(base, suffix)); err != nil {
			return err
		}
	}
	return nil
}

// removeLeftover removes a file that does no harm if it stays.
func (d *directory) removeLeftover(name string) {
	if err := vfs.RemoveIfExists(d.env.FS, d.path(name)); err != nil {
		d.logger().Warn("could not remove a file that is no longer needed; the next start will", "error", err)
	}
}

func offsetName(offset int64, suffix string) string {
	return fmt.Sprintf("%0*d%s", offsetDigits, offset, suffix)
}

// splitName is the reverse of offsetName.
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
