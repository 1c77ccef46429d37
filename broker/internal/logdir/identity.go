package logdir

import (
	"cmp"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"strconv"
	"strings"

	"github.com/magiconair/properties"

	"github.com/ottla/ottla/broker/internal/vfs"
)

const (
	metaFile = "meta.properties"
	// metaVersion is Kafka's version of that file.
	metaVersion = 1
	// formatVersion rises when a directory may hold something that older brokers would misread.
	formatVersion = 1
	formatKey     = "ottla.format.version"
)

var errNewerFormat = errors.New("use the newer broker that wrote it")

type identity struct {
	clusterID string
	nodeID    int32
}

// NewID returns a random UUID as Kafka prints one: 22 characters of URL-safe base64.
func NewID() string {
	for {
		var id [16]byte
		_, _ = rand.Read(id[:]) // Read cannot fail.
		id[6], id[8] = id[6]&0x0f|0x40, id[8]&0x3f|0x80
		// A leading dash would look like a flag on a command line.
		if text := base64.RawURLEncoding.EncodeToString(id[:]); text[0] != '-' {
			return text
		}
	}
}

// readIdentity returns nil if there is no file.
func readIdentity(disk vfs.FS, path string) (*identity, error) {
	data, err := vfs.ReadFile(disk, path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	loader := properties.Loader{Encoding: properties.ISO_8859_1, DisableExpansion: true}
	parsed, err := loader.LoadBytes(data)
	if err != nil {
		return nil, fmt.Errorf("%s cannot be read: %w", path, err)
	}
	values := parsed.Map()
	get := func(key string) string { return strings.TrimSpace(values[key]) }

	format, formatErr := strconv.Atoi(cmp.Or(get(formatKey), "1")) // Kafka's own file has no format version.
	if format > formatVersion {
		return nil, fmt.Errorf("%s has data format version %d, and this broker reads up to version %d: %w", path, format, formatVersion, errNewerFormat)
	}
	version, versionErr := strconv.Atoi(get("version"))
	if version > metaVersion {
		return nil, fmt.Errorf("%s has version %d, and this broker reads up to version %d: %w", path, version, metaVersion, errNewerFormat)
	}
	nodeID, nodeErr := strconv.ParseUint(cmp.Or(get("node.id"), get("broker.id")), 10, 31)
	if errors.Join(formatErr, versionErr, nodeErr) != nil || get("cluster.id") == "" {
		return nil, fmt.Errorf("%s cannot be read: it needs a version, a cluster.id and a node.id; restore it, or remove it if the directory is this node's", path)
	}
	return &identity{clusterID: get("cluster.id"), nodeID: int32(nodeID)}, nil
}

func (d *directory) checkIdentity(want identity, source string) error {
	const advice = "correct the setting, or use directories that belong together"
	switch have := d.identity; {
	case have.clusterID != want.clusterID:
		return fmt.Errorf("%s has cluster id %q, but %s cluster id %q: %s", d.file(metaFile), have.clusterID, source, want.clusterID, advice)
	case have.nodeID != want.nodeID:
		return fmt.Errorf("%s has node id %d, but %s node id %d: %s", d.file(metaFile), have.nodeID, source, want.nodeID, advice)
	}
	return nil
}
