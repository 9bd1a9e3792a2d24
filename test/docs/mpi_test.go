package docs

import (
	"go/ast"
	"go/doc"
	"go/parser"
	"go/token"
	"regexp"
	"strings"
	"testing"
)

// mpiNames returns all that package mpi exports, as Name and as Type.Member.
func mpiNames() map[string]bool {
	set := token.NewFileSet()
	var files []*ast.File
	for _, name := range glob("mpi/*.go") {
		if !strings.HasSuffix(name, "_test.go") {
			files = append(files, must(parser.ParseFile(set, name, read(name), 0)))
		}
	}
	names := map[string]bool{}
	add := func(prefix string, funcs []*doc.Func, values ...*doc.Value) {
		for _, f := range funcs {
			names[prefix+f.Name] = true
		}
		for _, v := range values {
			for _, name := range v.Names {
				names[name] = true
			}
		}
	}
	api := must(doc.NewFromFiles(set, files, "mpi"))
	add("", api.Funcs, append(api.Consts, api.Vars...)...)
	for _, typ := range api.Types {
		names[typ.Name] = true
		add("", typ.Funcs, append(typ.Consts, typ.Vars...)...)
		add(typ.Name+".", typ.Methods)
		if s, is := typ.Decl.Specs[0].(*ast.TypeSpec).Type.(*ast.StructType); is {
			for _, field := range s.Fields.List {
				for _, id := range field.Names {
					names[typ.Name+"."+id.Name] = true
				}
			}
		}
	}
	return names
}

func TestTheTableOfMPINamesMatchesTheAPI(t *testing.T) {
	page, names := read("docs/mpi-names.md"), mpiNames()
	for name := range names {
		if !strings.Contains(page, "`"+name+"`") {
			t.Errorf("the table lacks %s", name)
		}
	}
	for _, m := range regexp.MustCompile("`([A-Z][A-Za-z.]*)`").FindAllStringSubmatch(page, -1) {
		if !names[m[1]] {
			t.Errorf("package mpi has no %s", m[1])
		}
	}
}

func TestEveryMPISettingIsInTheGuide(t *testing.T) {
	page := read("docs/mpi.md")
	for _, variable := range regexp.MustCompile(`HCAMPI_\w+`).FindAllString(read("mpi/config.go"), -1) {
		if !strings.Contains(page, "`"+variable) {
			t.Errorf("the guide lacks %s", variable)
		}
	}
}
