package coordinator

import (
	"fmt"
	"strings"

	"github.com/ottla/ottla/internal/wire"
)

// ListRecords names the records of a batch, for transcripts.
func ListRecords(batch wire.Batch) (names []string, err error) {
	kinds := map[recordKind]string{
		offsetRecord: "offset", classicGroupRecord: "classic-group", groupEpochRecord: "group-epoch", profileRecord: "profile",
		targetEpochRecord: "target-epoch", targetRecord: "target", ownershipRecord: "ownership",
	}
	err = decodeBatch(batch, func(r record) {
		name := strings.TrimSuffix(kinds[r.key.kind]+"/"+r.key.name, "/")
		if r.key.kind == offsetRecord {
			name += fmt.Sprintf(":%d", r.key.partition)
		}
		if r.value == nil {
			name = "-" + name
		}
		names = append(names, name)
	})
	return names, err
}
