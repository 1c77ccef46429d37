package web

import (
	"bufio"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// exposition gathers series, and writes them in Prometheus's text format.
type exposition map[string]*family

type family struct {
	kind, help string
	series     map[string]float64 // The keys are the labels, as they are written.
}

// add takes labels as names and values in turn. A series that is added twice is summed.
func (e exposition) add(name, kind, help string, value float64, labels ...string) {
	if e[name] == nil {
		e[name] = &family{kind: kind, help: help, series: map[string]float64{}}
	}
	var pairs []string
	for pair := range slices.Chunk(labels, 2) {
		pairs = append(pairs, pair[0]+`="`+escapeLabel(pair[1])+`"`)
	}
	e[name].series[strings.Join(pairs, ",")] += value
}

func escapeLabel(value string) string {
	value = strings.ToValidUTF8(value, "\uFFFD")
	for _, swap := range [...][2]string{{`\`, `\\`}, {`"`, `\"`}, {"\n", `\n`}} {
		value = strings.ReplaceAll(value, swap[0], swap[1])
	}
	return value
}

func (e exposition) write(to io.Writer) error {
	w := bufio.NewWriter(to)
	line := func(words ...string) { _, _ = w.WriteString(strings.Join(words, " ") + "\n") } // Flush reports a failure
	for _, name := range slices.Sorted(maps.Keys(e)) {
		f := e[name]
		line("# HELP", name, f.help)
		line("# TYPE", name, f.kind)
		for _, labels := range slices.Sorted(maps.Keys(f.series)) {
			value := strconv.FormatFloat(f.series[labels], 'f', -1, 64)
			if labels != "" {
				labels = "{" + labels + "}"
			}
			line(name+labels, value)
		}
	}
	return w.Flush()
}
