package fabric

import (
	"cmp"
	"errors"
	"fmt"
	"sort"
	"strconv"
	"strings"

	"github.com/pelletier/go-toml/v2/unstable"
)

const (
	// maxNesting is that of a list in a table in a list.
	maxNesting = 3
	// maxKeys is more than any table has, and keeps the search for a repeated key short.
	maxKeys = 64
)

// document turns TOML into values. It uses the library's parser and not its decoder, which
// forgets on which line a value was.
type document struct {
	parser   unstable.Parser
	newlines []uint32
	root     *value
	current  *value          // the table that takes the next key
	headed   map[*value]bool // the lists that [[headers]] make
}

// parseTOML calls check with each key at the top level, as soon as it has been read.
func parseTOML(text string, check func(*value) error) (*value, error) {
	root := &value{shape: table, line: 1}
	d := &document{root: root, current: root, headed: map[*value]bool{}}
	for i := range len(text) {
		if text[i] == '\n' {
			d.newlines = append(d.newlines, uint32(i))
		}
	}
	for d.parser.Reset([]byte(text)); d.parser.NextExpression(); {
		var err error
		if node := d.parser.Expression(); node.Kind != unstable.KeyValue {
			err = d.header(node)
		} else if err = d.set(d.current, node, 0); err == nil && d.current == root {
			err = check(root.items[len(root.items)-1])
		}
		if err != nil {
			return nil, err
		}
	}
	if syntax, ok := errors.AsType[*unstable.ParserError](d.parser.Error()); ok {
		return nil, d.explain(text, syntax)
	}
	return root, d.parser.Error()
}

func (d *document) lineAt(offset uint32) int {
	return 1 + sort.Search(len(d.newlines), func(i int) bool { return d.newlines[i] >= offset })
}

func (d *document) explain(text string, syntax *unstable.ParserError) error {
	offset := uint32(len(strings.TrimRight(text, "\n")))
	if len(syntax.Highlight) > 0 {
		offset = min(offset, d.parser.Range(syntax.Highlight).Offset)
	}
	line, _, _ := strings.Cut(text[strings.LastIndexByte(text[:offset], '\n')+1:], "\n")
	var advice string
	if strings.Contains(line, "=") && !strings.ContainsAny(line, `"'`) {
		advice = `; text needs quotes, as in link = "edr4x"`
	}
	return lineError{d.lineAt(offset), fmt.Errorf("%q is not TOML: %s%s", short(strings.TrimSpace(line)), syntax.Message, advice)}
}

// key returns a value that has nothing yet but the key and line of a node.
func (d *document) key(node *unstable.Node) (*value, error) {
	parts := node.Key()
	parts.Next()
	v := &value{key: strings.ToLower(string(parts.Node().Data)), line: d.lineAt(parts.Node().Raw.Offset)}
	if parts.Next() {
		return nil, v.errorf("there is no key %q: no key has a dot", short(v.key+"."+string(parts.Node().Data)))
	}
	return v, nil
}

func (d *document) header(node *unstable.Node) error {
	v, err := d.key(node)
	if err != nil {
		return err
	}
	if node.Kind == unstable.Table {
		d.current, v.shape = v, table
		return addKey(d.root, v)
	}
	tables := d.root.get(v.key)
	if !d.headed[tables] {
		tables = &value{key: v.key, line: v.line, shape: list}
		d.headed[tables] = true
		if err := addKey(d.root, tables); err != nil {
			return err
		}
	}
	d.current, v.shape = v, table
	return addItem(tables, v)
}

func (d *document) set(to *value, node *unstable.Node, depth int) error {
	v, err := d.key(node)
	if err != nil {
		return err
	}
	return cmp.Or(addKey(to, v), d.fill(v, node.Value(), depth))
}

func (d *document) fill(v *value, node *unstable.Node, depth int) (err error) {
	switch node.Kind {
	case unstable.Array:
		v.shape = list
	case unstable.InlineTable:
		v.shape = table
	default:
		v.text = strings.TrimSpace(string(node.Data))
		if n, err := strconv.ParseUint(v.text, 0, 64); err == nil && node.Kind == unstable.Integer {
			v.text = strconv.FormatUint(n, 10) // from 0x10 or 1_024
		}
		return nil
	}
	if depth == maxNesting {
		return v.errorf("lists and tables are nested over %d deep, which is the limit", maxNesting)
	}
	for children := node.Children(); err == nil && children.Next(); {
		child := children.Node()
		if v.shape == table {
			err = d.set(v, child, depth+1)
			continue
		}
		item := &value{key: v.key, line: v.line}
		for first := child; first != nil; first = first.Child() { // a list has no place of its own
			if first.Raw.Offset > 0 {
				item.line = d.lineAt(first.Raw.Offset)
				break
			}
		}
		err = cmp.Or(addItem(v, item), d.fill(item, child, depth+1))
	}
	return err
}

func addKey(to, v *value) error {
	if first := to.get(v.key); first != nil {
		return v.errorf("%q is given on line %d already, and letter case makes no difference; keep one", short(v.key), first.line)
	}
	if len(to.items) == maxKeys {
		return v.errorf("there are over %d keys in one table, which is the limit", maxKeys)
	}
	to.items = append(to.items, v)
	return nil
}

func addItem(to, v *value) error {
	if len(to.items) == MaxLinks {
		return v.errorf("%q lists over %d entries, which is the limit", short(v.key), MaxLinks)
	}
	to.items = append(to.items, v)
	return nil
}
