package main

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"text/template"
	"time"

	"github.com/spf13/cobra"

	"github.com/ottla/ottla/cmd/ottla/internal/format"
	"github.com/ottla/ottla/cmd/ottla/internal/output"
	"github.com/ottla/ottla/consumer"
)

const templateHelp = `A template is in the syntax of Go's text/template. It has .Topic, .Partition,
.Offset, .Time, .Key, .Value and .Headers, the method .Header NAME, and the
functions hex and base64. \t and \n are a tab and a newline.`

// outputFormat turns records into lines.
type outputFormat struct {
	json                      bool
	template, separator, null string
}

func (f *outputFormat) addTo(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&f.json, "json", false, "print each record as a line of JSON, which 'produce --json' reads")
	cmd.Flags().StringVar(&f.template, "template", "", "print each record through this `template`")
	cmd.Flags().StringVar(&f.separator, "key-separator", "", "print each key and this `separator` before its value; \\t is a tab")
	cmd.Flags().StringVar(&f.null, "null", "", "print this `text` for a null key or value")
	allowEmpty(cmd, "null")
	cmd.MarkFlagsMutuallyExclusive("json", "template", "key-separator")
	cmd.MarkFlagsMutuallyExclusive("json", "null")
}

// printer writes one record. The writer keeps its own first error, for Flush to return.
type printer func(out *bufio.Writer, m *consumer.Message) error

func (f *outputFormat) printer(cmd *cobra.Command) (printer, error) {
	escape := output.IsTerminal(cmd.OutOrStdout())
	switch {
	case f.json:
		var encoder format.JSONEncoder
		var line []byte
		return func(out *bufio.Writer, m *consumer.Message) error {
			line = append(encoder.Append(line[:0], &m.Record, m.Partition, m.Offset), '\n')
			_, err := out.Write(line)
			return err
		}, nil
	case cmd.Flags().Changed("template"):
		return f.templatePrinter(escape)
	}
	separator := strings.ReplaceAll(f.separator, `\t`, "\t")
	field := func(out *bufio.Writer, data []byte) {
		if data == nil {
			data = append(out.AvailableBuffer(), f.null...)
		} else if escape {
			data = output.AppendPrintable(out.AvailableBuffer(), data)
		}
		_, _ = out.Write(data)
	}
	return func(out *bufio.Writer, m *consumer.Message) error {
		if separator != "" {
			field(out, m.Key)
			_, _ = out.WriteString(separator)
		}
		field(out, m.Value)
		return out.WriteByte('\n')
	}, nil
}

// templateRecord is a record as a template sees it.
type templateRecord struct {
	Topic      string
	Partition  int32
	Offset     int64
	Time       templateTime
	Key, Value string
	Headers    []templateHeader
}

type templateHeader struct{ Key, Value string }

func (h templateHeader) String() string { return h.Key + "=" + h.Value }

type templateTime struct{ time.Time }

func (t templateTime) String() string { return output.TimeText(t.Time) }

// Header returns the value of the last header with a name.
func (r templateRecord) Header(name string) (value string) {
	for _, h := range r.Headers {
		if h.Key == name {
			value = h.Value
		}
	}
	return value
}

func (f *outputFormat) templatePrinter(escape bool) (printer, error) {
	// Inside an action, the template's own strings give \t and \n their meaning.
	source := regexp.MustCompile(`(?s)\{\{.*?\}\}|\\[tn]`).ReplaceAllStringFunc(f.template, func(match string) string {
		if control, ok := map[string]string{`\t`: "\t", `\n`: "\n"}[match]; ok {
			return control
		}
		return match
	})
	if !strings.Contains(source, "{{") {
		return nil, errors.New("--template shows nothing of a record; write one such as '{{.Offset}} {{.Key}} {{.Value}}'")
	}
	tmpl, err := template.New("record").Funcs(template.FuncMap{
		"hex":    func(s string) string { return hex.EncodeToString([]byte(s)) },
		"base64": func(s string) string { return base64.StdEncoding.EncodeToString([]byte(s)) },
	}).Parse(strings.TrimSuffix(source, "\n"))
	if err == nil { // A misspelt field is found now, not when the first record comes.
		if trial := tmpl.Execute(io.Discard, templateRecord{}); trial != nil && strings.Contains(trial.Error(), "can't evaluate field") {
			err = trial
		}
	}
	if err != nil {
		return nil, fmt.Errorf("%w; 'ottla consume --help' lists the fields", err)
	}
	var text bytes.Buffer
	return func(out *bufio.Writer, m *consumer.Message) error {
		text.Reset()
		if err := tmpl.Execute(&text, f.forTemplate(m)); err != nil {
			return fmt.Errorf("at offset %d of %s: %w", m.Offset, m.TopicPartition(), err)
		}
		if escape {
			_, _ = out.Write(output.AppendPrintableLines(out.AvailableBuffer(), text.Bytes()))
		} else {
			_, _ = out.Write(text.Bytes())
		}
		return out.WriteByte('\n')
	}, nil
}

func (f *outputFormat) forTemplate(m *consumer.Message) templateRecord {
	text := func(field []byte) string {
		if field == nil {
			return f.null
		}
		return string(field)
	}
	r := templateRecord{m.Topic, m.Partition, m.Offset, templateTime{m.Time}, text(m.Key), text(m.Value), nil}
	for _, h := range m.Headers {
		r.Headers = append(r.Headers, templateHeader{h.Key, text(h.Value)})
	}
	return r
}
