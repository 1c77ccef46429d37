package output

import (
	"fmt"
	"io"
	"reflect"
	"strings"
	"text/tabwriter"
	"time"
)

// A command describes its result once, as structs with JSON tags. For people, a
// slice of them is a table with the tags as headings.

func newColumns(w io.Writer) *tabwriter.Writer { return tabwriter.NewWriter(w, 0, 0, 2, ' ', 0) }

func heading(field reflect.StructField) string {
	name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
	return strings.ToUpper(strings.ReplaceAll(name, "_", "-"))
}

// WriteTable takes a slice of structs.
func WriteTable(w io.Writer, rows reflect.Value) error {
	columns := newColumns(w)
	var cells []string
	for field := range rows.Type().Elem().Fields() {
		cells = append(cells, heading(field))
	}
	fmt.Fprintln(columns, strings.Join(cells, "\t"))
	for _, row := range rows.Seq2() {
		cells = cells[:0]
		for _, value := range row.Fields() {
			cells = append(cells, cell(value))
		}
		fmt.Fprintln(columns, strings.Join(cells, "\t"))
	}
	return columns.Flush()
}

// WriteDetails takes a struct. Its plain fields come one a line, and then each slice of structs as a table.
func WriteDetails(w io.Writer, item reflect.Value) error {
	columns := newColumns(w)
	var tables []reflect.Value
	for field, value := range item.Fields() {
		if value.Kind() != reflect.Slice || value.Type().Elem().Kind() != reflect.Struct {
			fmt.Fprintf(columns, "%s\t%s\n", heading(field), cell(value))
		} else if value.Len() > 0 {
			tables = append(tables, value)
		}
	}
	err := columns.Flush()
	for i := 0; i < len(tables) && err == nil; i++ {
		fmt.Fprintln(w)
		err = WriteTable(w, tables[i])
	}
	return err
}

// cell shows what is empty or unknown as "-", so that every row has every column.
func cell(value reflect.Value) string {
	var text string
	switch {
	case value.Kind() == reflect.Slice:
		var items []string
		for _, item := range value.Seq2() {
			items = append(items, cell(item))
		}
		text = strings.Join(items, ",")
	case value.Kind() == reflect.Bool:
		text = map[bool]string{true: "yes", false: "no"}[value.Bool()]
	case !value.CanInt() || value.Int() != -1:
		text = strings.ReplaceAll(Printable(fmt.Sprint(value.Interface())), "\t", `\t`)
	}
	if text == "" {
		return "-"
	}
	return text
}

// ByteCount is a number in JSON, and rounded for people.
type ByteCount int64

func (n ByteCount) String() string {
	if n < 1<<10 {
		return fmt.Sprintf("%dB", int64(n))
	}
	value, unit := float64(n)/(1<<10), 0
	for ; value >= 1<<10; unit++ {
		value /= 1 << 10
	}
	return fmt.Sprintf("%.1f%ciB", value, "KMGTPE"[unit])
}

const timeLayout = "2006-01-02T15:04:05.000Z07:00"

// TimeText returns "" for the zero time.
func TimeText(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(timeLayout)
}
