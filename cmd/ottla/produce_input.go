package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/cmd/ottla/internal/format"
)

const (
	// maxRecordSize bounds memory. A topic's own limit, 1 MiB by default, is usually lower.
	maxRecordSize = 16 << 20
	// maxJSONLineSize allows for a record whose every byte is escaped as \u0000.
	maxJSONLineSize = 6*maxRecordSize + 4<<10

	anyPartition = -1
	stdinName    = "-"
)

// inputFormat turns lines into records.
type inputFormat struct {
	key, separator, null string
	headerPairs          []string
	partition            int32
	json, whole, keep    bool
	encoder              recordEncoder

	// The rest is set by check.
	template ottla.Record
	hasNull  bool
}

func (f *inputFormat) addTo(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.key, "key", "", "the `key` of every record")
	flags.StringVar(&f.separator, "key-separator", "", "take what precedes the first `separator` of a line as its key; \\t is a tab")
	flags.StringVar(&f.null, "null", "", "send a key or a value that equals this `text` as null")
	flags.StringArrayVar(&f.headerPairs, "header", nil, "a header of every record as `name=value`; may be repeated")
	flags.Int32Var(&f.partition, "partition", 0, "send to the partition with this `number` (default: by key)")
	flags.BoolVar(&f.json, "json", false, "each line is a record in JSON, as 'consume --json' prints them")
	flags.BoolVar(&f.keep, "keep-partitions", false, "with --json, send each record to the partition that its line names")
	flags.BoolVar(&f.whole, "whole", false, "send each file as one record, byte for byte")
	f.encoder.addTo(cmd)
	allowEmpty(cmd, "key")
	allowEmpty(cmd, "null")
	cmd.MarkFlagsMutuallyExclusive("json", "whole", "key-separator")
	cmd.MarkFlagsMutuallyExclusive("json", "whole", "null")
	cmd.MarkFlagsMutuallyExclusive("json", "key", "key-separator")
	cmd.MarkFlagsMutuallyExclusive("partition", "keep-partitions")
}

func (f *inputFormat) check(cmd *cobra.Command, topic string) error {
	given := cmd.Flags().Changed
	switch {
	case f.partition < 0:
		return fmt.Errorf("--partition is %d; partitions are numbered from 0", f.partition)
	case f.keep && !f.json:
		return errors.New("--keep-partitions needs --json")
	case !given("partition"):
		f.partition = anyPartition
	}
	f.template.Topic = topic
	f.hasNull = given("null")
	f.separator = strings.ReplaceAll(f.separator, `\t`, "\t")
	if given("key") {
		f.template.Key = append([]byte{}, f.key...)
	}
	for _, pair := range f.headerPairs {
		name, value, ok := strings.Cut(pair, "=")
		if !ok || name == "" {
			return fmt.Errorf("--header %q is not name=value", pair)
		}
		f.template.Headers = append(f.template.Headers, ottla.Header{Key: name, Value: append([]byte{}, value...)})
	}
	return nil
}

// badLineError reports a line that is left out. Reading may go on.
type badLineError struct{ error }

// skips reports whether a line is blank, in a format where that cannot be a record.
func (f *inputFormat) skips(line []byte) bool {
	return (f.json || f.encoder.value != nil || f.separator != "" && !bytes.Contains(line, []byte(f.separator))) && len(bytes.TrimSpace(line)) == 0
}

// parse returns the line's record, which may point into it, and its partition.
func (f *inputFormat) parse(line []byte) (ottla.Record, int32, error) {
	r, partition, err := f.parseUnencoded(line)
	if err == nil {
		err = f.encoder.encode(&r)
	}
	return r, partition, err
}

func (f *inputFormat) parseUnencoded(line []byte) (ottla.Record, int32, error) {
	r := f.template
	if f.json {
		return f.parseJSON(line)
	}
	r.Value = line
	if f.separator != "" {
		var found bool
		r.Key, r.Value, found = bytes.Cut(line, []byte(f.separator))
		if !found {
			return r, 0, badLineError{fmt.Errorf("it has no %q to end its key", f.separator)}
		}
	}
	if f.hasNull && string(r.Key) == f.null {
		r.Key = nil
	}
	if f.hasNull && string(r.Value) == f.null {
		r.Value = nil
	}
	return r, f.partition, nil
}

func (f *inputFormat) typed() format.Typed {
	return format.Typed{Key: f.encoder.key != nil, Value: f.encoder.value != nil}
}

func (f *inputFormat) parseJSON(line []byte) (ottla.Record, int32, error) {
	r, named, err := f.typed().ParseJSONRecord(line)
	r.Topic, r.Headers = f.template.Topic, slices.Concat(r.Headers, f.template.Headers)
	switch {
	case err != nil:
		return r, 0, badLineError{err}
	case !f.keep:
		return r, f.partition, nil
	case named == nil || *named < 0:
		return r, 0, badLineError{errors.New(`--keep-partitions needs a "partition" of 0 or more`)}
	}
	return r, *named, nil
}

// split returns a function that gives each of the input's lines, or all of it, and then io.EOF.
func (f *inputFormat) split(input io.Reader) func() ([]byte, error) {
	switch {
	case f.json:
		return format.NewLineReader(input, maxJSONLineSize).Next
	case !f.whole:
		return format.NewLineReader(input, maxRecordSize).Next
	}
	read := false
	return func() ([]byte, error) {
		if read {
			return nil, io.EOF
		}
		read = true
		all, err := io.ReadAll(io.LimitReader(input, maxRecordSize+1))
		if len(all) > maxRecordSize {
			err = format.LineTooLongError{Limit: maxRecordSize}
		}
		return all, err
	}
}

// checkFiles finds a mistyped name before anything is sent.
func checkFiles(names []string) error {
	for _, name := range names {
		if name == stdinName {
			continue
		}
		if info, err := os.Stat(name); err != nil {
			return fmt.Errorf("%w; the arguments after the topic are files to read, and values come from them or from standard input", err)
		} else if info.IsDir() {
			return fmt.Errorf("%s is a directory; name the files in it", name)
		}
	}
	return nil
}
