package compat

import "slices"

// Confluent's registry takes its verdicts from Apache Avro's Java checker, so these are that checker's
// rules. The Avro library has a check too, but it matches aliases and a union's branches in other ways.

// promotions lists, for a reader's type, the other types that it can read.
var promotions = map[string][]string{
	"long": {"int"}, "float": {"int", "long"}, "double": {"int", "long", "float"}, "bytes": {"string"}, "string": {"bytes"},
}

type avroChecker struct {
	memo[*avroType]
	// branches has each union's branches under the keys of the writers that they may read.
	branches map[*avroType]map[branchKey][]*avroType
}

// branchKey has a short name, or the full name of an alias, or neither for the branches that have no name.
type branchKey struct{ name, alias string }

func checkAvro(work *budget, reader, writer *avroType) problems {
	c := avroChecker{newMemo[*avroType](work), map[*avroType]map[branchKey][]*avroType{}}
	return c.check(reader, writer)
}

func (c avroChecker) check(reader, writer *avroType) problems {
	steps := len(writer.parts) + len(reader.Fields) + len(reader.Symbols) + len(writer.Symbols) + len(reader.aliases)
	return c.once(reader, writer, steps, func() (found problems) {
		switch {
		case writer.kind == "union":
			for _, branch := range writer.parts {
				found.add("", c.check(reader, branch))
			}
			return found
		case reader.kind == "union":
			return c.checkBranches(reader, writer)
		case slices.Contains(promotions[reader.kind], writer.kind):
			return nil
		case reader.kind != writer.kind:
			return problemf("the reader's %s cannot read the writer's %s", reader, writer)
		case shortName(reader.fullName) != shortName(writer.fullName) && !slices.Contains(reader.aliases, writer.fullName):
			return problemf("the reader's %s has another name than the writer's %s, and no alias for it", reader, writer)
		}
		return c.checkSameKind(reader, writer)
	})
}

func (c avroChecker) checkSameKind(reader, writer *avroType) (found problems) {
	switch reader.kind {
	case "array", "map":
		found.add("[]", c.check(reader.parts[0], writer.parts[0]))
	case "record":
		found = c.checkFields(reader, writer)
	case "enum":
		found = checkSymbols(reader, writer)
	case "fixed":
		if reader.Size != writer.Size {
			found = problemf("the reader's %s has %d bytes, and the writer's %d", reader, reader.Size, writer.Size)
		}
	}
	return found
}

// checkBranches passes if any branch reads the writer.
func (c avroChecker) checkBranches(union, writer *avroType) problems {
	byKey := c.branches[union]
	if byKey == nil {
		byKey = map[branchKey][]*avroType{}
		for _, branch := range union.parts {
			key := branchKey{name: shortName(branch.fullName)}
			byKey[key] = append(byKey[key], branch)
			for _, alias := range branch.aliases {
				byKey[branchKey{alias: alias}] = append(byKey[branchKey{alias: alias}], branch)
			}
		}
		c.branches[union] = byKey
	}
	found := problemf("the reader's union has no branch for the writer's %s", writer)
	candidates := byKey[branchKey{name: shortName(writer.fullName)}]
	if writer.fullName != "" {
		candidates = slices.Concat(byKey[branchKey{alias: writer.fullName}], candidates)
	}
	c.steps += len(candidates)
	for _, branch := range candidates {
		inBranch := c.check(branch, writer)
		if len(inBranch) == 0 {
			return nil
		} else if branch.kind == writer.kind {
			found = inBranch
		}
	}
	return found
}

func (c avroChecker) checkFields(reader, writer *avroType) (found problems) {
	written := make(map[string]*avroType, len(writer.Fields))
	for i, field := range writer.Fields {
		written[field.Name] = writer.parts[i]
	}
	for i, field := range reader.Fields {
		c.steps += len(field.Aliases)
		var matches []*avroType
		for _, name := range append(slices.Compact(slices.Sorted(slices.Values(field.Aliases))), field.Name) {
			if t, ok := written[name]; ok {
				matches = append(matches, t)
			}
		}
		switch {
		case len(matches) > 1:
			found.add("."+field.Name, problemf("the reader's field matches several of the writer's, by its name and its aliases"))
		case len(matches) == 1:
			found.add("."+field.Name, c.check(reader.parts[i], matches[0]))
		case !field.HasDefault:
			found.add("."+field.Name, problemf("the reader's field has no default, and the writer has no such field"))
		}
	}
	return found
}

func checkSymbols(reader, writer *avroType) (found problems) {
	if reader.HasEnumDefault {
		return nil
	}
	known := make(map[string]bool, len(reader.Symbols))
	for _, symbol := range reader.Symbols {
		known[symbol] = true
	}
	for _, symbol := range writer.Symbols {
		if !known[symbol] {
			found.add("", problemf("the reader's %s lacks the writer's symbol %.100s, and has no default", reader, symbol))
		}
	}
	return found
}
