package log

import (
	"fmt"
	"slices"
	"sort"
	"strconv"
	"strings"
)

// epochs lists where each leader epoch starts. Both fields rise strictly.
type epochs []epochStart

type epochStart struct {
	epoch  int32
	offset int64
}

func (es epochs) latest() int32 {
	if len(es) == 0 {
		return -1
	}
	return es[len(es)-1].epoch
}

// begin records a newer epoch, in place of one that has no records.
func (es *epochs) begin(epoch int32, offset int64) {
	if epoch > es.latest() {
		*es = append(es.below(offset), epochStart{epoch, offset})
	}
}

// below returns the epochs that start below an offset.
func (es epochs) below(offset int64) epochs {
	return es[:sort.Search(len(es), func(i int) bool { return es[i].offset >= offset })]
}

// trim drops the epochs that end at or below the log's start.
func (es *epochs) trim(start int64) {
	if n := len(es.below(start + 1)); n > 0 {
		*es = slices.Delete(*es, 0, n-1)
		(*es)[0].offset = start
	}
}

func (es epochs) encode() string {
	text := fmt.Appendf(nil, "0\n%d\n", len(es))
	for _, e := range es {
		text = fmt.Appendf(text, "%d %d\n", e.epoch, e.offset)
	}
	return string(text)
}

func decodeEpochs(text string) (es epochs, ok bool) {
	fields := strings.Fields(text)
	if len(fields) < 2 || len(fields)%2 != 0 || fields[0] != "0" || fields[1] != strconv.Itoa(len(fields)/2-1) {
		return nil, false
	}
	for pair := range slices.Chunk(fields[2:], 2) {
		epoch, epochErr := strconv.ParseUint(pair[0], 10, 31)
		offset, offsetErr := strconv.ParseUint(pair[1], 10, 63)
		if epochErr != nil || offsetErr != nil || int32(epoch) <= es.latest() {
			return nil, false
		}
		es.begin(int32(epoch), int64(offset))
	}
	return es, true
}
