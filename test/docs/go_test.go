package docs

import (
	"go/ast"
	"go/doc"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// flatten drops indentation and blank lines, and puts a line break at both ends.
func flatten(code string) string {
	lines := strings.Split(code, "\n")
	for i, line := range lines {
		lines[i] = strings.TrimSpace(line)
	}
	return "\n" + strings.Join(slices.DeleteFunc(lines, func(line string) bool { return line == "" }), "\n") + "\n"
}

// codeThatRuns returns the tests, less Examples that are only compiled, and the programs that tests name.
func codeThatRuns() string {
	var code strings.Builder
	check(fs.WalkDir(os.DirFS(root), ".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(name, "_test.go") {
			return err
		}
		files, text := token.NewFileSet(), read(name)
		parsed := must(parser.ParseFile(files, name, text, parser.ParseComments))
		runs := text
		for _, example := range doc.Examples(parsed) {
			if example.Output == "" && !example.EmptyOutput {
				runs = strings.Replace(runs, text[files.Position(example.Code.Pos()).Offset:files.Position(example.Code.End()).Offset], "", 1)
			}
		}
		code.WriteString(flatten(runs))
		return nil
	}))
	tests := code.String()
	for _, name := range glob("examples/*/*.go", "examples/mpi/*/*.go") {
		if strings.Contains(tests, `"`+path.Dir(name)+`"`) {
			code.WriteString(flatten(read(name)))
		}
	}
	return code.String()
}

func TestGoBlocksAreRun(t *testing.T) {
	code := codeThatRuns()
	for _, b := range blocks(t, "go") {
		if !strings.Contains(code, flatten(b.text)) {
			t.Errorf("%s is in no test or example that is run:\n%s", b.place, b.text)
		}
	}
}

// publicNames returns those of package verbs, as Name and as Type.Member.
func publicNames() map[string]bool {
	names := map[string]bool{}
	for _, name := range glob("verbs/*.go", "ib/*.go") {
		if strings.HasSuffix(name, "_test.go") {
			continue
		}
		declare := func(id *ast.Ident) { names[id.Name] = names[id.Name] || path.Dir(name) == "verbs" && id.IsExported() }
		ast.Inspect(must(parser.ParseFile(token.NewFileSet(), name, read(name), 0)), func(node ast.Node) bool {
			switch node := node.(type) {
			case *ast.FuncDecl:
				if node.Recv == nil {
					declare(node.Name)
				} else {
					names[strings.TrimPrefix(types.ExprString(node.Recv.List[0].Type), "*")+"."+node.Name.Name] = node.Name.IsExported()
				}
				return false
			case *ast.ValueSpec:
				for _, id := range node.Names {
					declare(id)
				}
			case *ast.TypeSpec:
				declare(node.Name)
				if s, ok := node.Type.(*ast.StructType); ok {
					for _, field := range s.Fields.List {
						for _, id := range field.Names {
							names[node.Name.Name+"."+id.Name] = id.IsExported()
						}
					}
				}
			}
			return true
		})
	}
	return names
}

func TestTheTableOfCallsMatchesTheAPI(t *testing.T) {
	page, names := read("docs/ibv.md"), publicNames()
	// A Go name is whatever starts with a capital, except C's constants.
	quoted := regexp.MustCompile("`([A-Z][^`_]*)`").FindAllStringSubmatch(page, -1)
	if len(quoted) < 50 {
		t.Fatalf("only %d Go names were found", len(quoted))
	}
	for _, m := range quoted {
		if !names[m[1]] {
			t.Errorf("package verbs has no %s", m[1])
		}
	}
	for _, name := range glob("verbs/*.go") {
		for _, m := range regexp.MustCompile(`\((ibv_\w+)`).FindAllStringSubmatch(read(name), -1) {
			if !strings.Contains(page, "`"+m[1]+"`") {
				t.Errorf("%s speaks of %s, which the table lacks", name, m[1])
			}
		}
	}
}
