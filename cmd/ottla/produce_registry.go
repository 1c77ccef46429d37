package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/schema"
	"github.com/ottla/ottla/schema/transcode"
)

// recordEncoder writes the JSON that "produce" reads in a registry's schemas.
type recordEncoder struct {
	registryFlags
	subject, keySubject, message string
	version                      int

	// These are set by open. Without a registry both are nil, and so is key if keys have no schema.
	key, value *transcode.Encoder
}

func (e *recordEncoder) addTo(cmd *cobra.Command) {
	e.addAsOption(cmd, "take values as JSON, and write them in the newest schema of their subject in the registry at this `URL`")
	flags := cmd.Flags()
	flags.StringVar(&e.subject, "subject", "", "the `subject` of the values' schema (default: TOPIC-value)")
	flags.StringVar(&e.keySubject, "key-subject", "", "the `subject` of the keys' schema (default: TOPIC-key; without one, keys are sent as they are)")
	flags.IntVar(&e.version, "schema-version", 0, "the `number` of the version to write values in (default: the newest)")
	flags.StringVar(&e.message, "message", "", "the `name` of the values' Protobuf message (default: the schema's first)")
}

// open fetches the schemas, if a registry was asked for. The settings must have been loaded.
func (e *recordEncoder) open(cmd *cobra.Command, settings *clientFlags, topic string) error {
	wanted, err := e.wanted(cmd, "subject", "key-subject", "schema-version", "message")
	if err := cmp.Or(err, atLeastOne(cmd, "schema-version", e.version)); err != nil || !wanted {
		return err
	}
	client, err := e.client(settings)
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(cmd.Context(), defaultTimeout)
	defer cancel()

	subject := cmp.Or(e.subject, topic+"-value")
	found, err := client.Version(ctx, subject, cmp.Or(e.version, schema.Latest))
	if errors.Is(err, schema.ErrNotFound) && e.version == 0 {
		return fmt.Errorf("%w\nadd a schema with 'ottla schemas register %s FILE', or name another with --subject", err, subject)
	} else if err != nil {
		return err
	}
	e.value, err = transcode.NewEncoder(ctx, client, found, e.message)
	if err != nil {
		return err
	}
	found, err = client.Version(ctx, cmp.Or(e.keySubject, topic+"-key"), schema.Latest)
	if errors.Is(err, schema.ErrNotFound) && e.keySubject == "" {
		return nil
	} else if err != nil {
		return err
	}
	e.key, err = transcode.NewEncoder(ctx, client, found, "")
	return err
}

// encode leaves a null key or value as it is.
func (e *recordEncoder) encode(r *ottla.Record) error {
	if err := encodePart(e.key, "key", &r.Key, &r.Headers); err != nil {
		return badLineError{fmt.Errorf("its key, which must be JSON too: %w", err)}
	}
	if err := encodePart(e.value, "value", &r.Value, &r.Headers); err != nil {
		return badLineError{err}
	}
	return nil
}

func encodePart(encoder *transcode.Encoder, name string, part *[]byte, headers *[]ottla.Header) (err error) {
	if encoder == nil || *part == nil {
		return nil
	}
	*part, err = encoder.Encode(*part)
	if err != nil {
		return err
	}
	// A copied record may name its old schema in a header, which readers would take over the id before its bytes.
	namesSchema := func(h ottla.Header) bool { return h.Key == "__"+name+"_schema_id" }
	if slices.ContainsFunc(*headers, namesSchema) {
		*headers = slices.DeleteFunc(slices.Clone(*headers), namesSchema)
	}
	return nil
}
