package group

import (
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

// Unwrap lets errors.Is and errors.As see every partition's error.
func (e *OffsetError) Unwrap() []error {
	errs := make([]error, 0, len(e.Failed))
	for _, tp := range e.partitions() {
		errs = append(errs, e.Failed[tp])
	}
	return errs
}

func (e *OffsetError) partitions() []metadata.TopicPartition {
	return slices.SortedFunc(maps.Keys(e.Failed), core.ComparePartitions)
}
