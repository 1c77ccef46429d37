package group

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/metadata"
)

// OffsetError is the error of a call that commits or fetches offsets. The call
// succeeded for every partition that is not in Failed. A commit that failed
// because its context ended may still have taken effect.
type OffsetError struct {
	Group  string
	Op     string // "commit" or "fetch"
	Failed map[metadata.TopicPartition]error
}

// Error names the first few partitions for each of the first few causes.
func (e *OffsetError) Error() string {
	const few = 5
	var causes []string
	partitions := map[string][]string{}
	for _, tp := range e.partitions() {
		cause := fmt.Sprint(e.Failed[tp])
		if partitions[cause] == nil {
			causes = append(causes, cause)
		}
		partitions[cause] = append(partitions[cause], fmt.Sprint(tp))
	}
	abridge := func(list []string, separator string) string {
		if len(list) > few {
			list = append(list[:few:few], fmt.Sprintf("and %d more", len(list)-few))
		}
		return strings.Join(list, separator)
	}
	for i, cause := range causes {
		causes[i] = abridge(partitions[cause], ", ") + ": " + cause
	}
	return fmt.Sprintf("group %q: %s offsets: %s", e.Group, e.Op, abridge(causes, "; "))
}

// Unwrap lets errors.Is and errors.As see every partition's error, with one
// exception. The consumer's ErrNotOwned tells a caller to carry on, so it matches
// only if it holds for every partition, and never hides another failure.
func (e *OffsetError) Unwrap() []error {
	var notOwned, others []error
	for _, tp := range e.partitions() {
		if err := e.Failed[tp]; errors.Is(err, core.ErrNotOwned) {
			notOwned = append(notOwned, err)
		} else {
			others = append(others, err)
		}
	}
	if len(others) > 0 {
		return others
	}
	return notOwned
}

func (e *OffsetError) partitions() []metadata.TopicPartition {
	return slices.SortedFunc(maps.Keys(e.Failed), core.ComparePartitions)
}
