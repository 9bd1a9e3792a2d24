package fault_test

import (
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"syscall"
	"testing"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/fault"
)

func parse(t *testing.T, text string) *fault.Rule {
	t.Helper()
	r, err := fault.Parse(text)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func TestSpellingChangesNothing(t *testing.T) {
	for plain, other := range map[string]string{
		"drop:rate=1%,opcode=send,ack":        " DROP  Rate = 0.01  OPCODE=Ack SEND\r\n",
		"drop:nth=3,qp=0x10":                  "drop: skip=2, count=1, qp=16,",
		"delay:by=1ms":                        "Delay:by=1000US",
		"fail:verb=create_cq,errno=ENOMEM":    "fail:verb=IBV_CREATE_CQ",
		"fail:verb=connect,errno=EADDRINUSE":  "fail:verb=rdma_connect,errno=eaddrinuse",
		"flap:link=a:b,c,down=500ms,up=500ms": "flap link=a:b c",
	} {
		a, b := parse(t, plain), parse(t, other)
		if a.Text != plain {
			t.Errorf("%q is spelled %q", plain, a.Text)
		}
		if b.Text = a.Text; !reflect.DeepEqual(a, b) {
			t.Errorf("%q is %+v, and %q is %+v", plain, a, other, b)
		}
	}
}

var badRules = map[string]string{
	"":                               `no kind of fault ""`,
	"dorp:rate=1%":                   `the nearest is "drop"`,
	"drop:rat=1%":                    `the nearest is "rate"`,
	"drop:by=1ms":                    `no key "by"`,
	"drop:1%":                        "not of the form key=value",
	"drop:rate=5":                    "0% to 100%",
	"drop:rate=NaN":                  "0% to 100%",
	"drop:opcode=snd":                `the nearest is "send"`,
	"drop:nth=0":                     "from 1 to",
	"drop:nth=2,count=3":             "cannot go with",
	"drop:qp=0x1000000":              "to 16777215",
	"drop:qp=16,opcode=cm":           "select them by host",
	"drop:for=5":                     "with its unit",
	"delay":                          "needs by, such as by=1ms",
	"delay:by=1h":                    "to 10s",
	"down":                           "needs link",
	"partition":                      "needs hosts",
	"error":                          "needs qp, cq-of or device",
	"error:qp=16,for=1s":             "only a device recovers",
	"fail:verb=craete_cq":            `the nearest is "create_cq"`,
	"fail:verb=post_send":            "makes no call to the daemon",
	"fail:verb=query_port":           "by themselves",
	"fail:verb=reg_mr,errno=ENOMEMM": `the nearest is "ENOMEM"`,
}

func TestBadRules(t *testing.T) {
	for text, want := range badRules {
		if _, err := fault.Parse(text); !errors.Is(err, syscall.EINVAL) || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v; want EINVAL and %q", text, err, want)
		}
	}
}

func TestRuleOrFile(t *testing.T) {
	t.Chdir(t.TempDir())
	for name, text := range map[string]string{
		"drop test.toml": "version = 1\nseed = 7\nfaults = [\"corrupt\"]\n", "drop": "", "bus.toml": "version = 1\ntopology = \"bus\"\nhosts = 2\n",
	} {
		if err := os.WriteFile(filepath.Clean(name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for name, want := range map[string]string{"drop test.toml": "corrupt", "drop": "drop", "drop:nth=1": "drop:nth=1"} {
		if file, err := fault.Load(name); err != nil || len(file.Faults) != 1 || file.Faults[0].Text != want {
			t.Errorf("%q gave %+v, %v; want the rule %q", name, file, err, want)
		}
	}
	for name, want := range map[string]string{"bus.toml": "give it as the fabric", "lossy.toml": "there is no file", "dorp:nth=1": `nearest is "drop"`} {
		if _, err := fault.Load(name); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v; want %q", name, err, want)
		}
	}
}

func TestRateHolds(t *testing.T) {
	j, s := fault.Judge{Rule: parse(t, "drop:rate=1%"), Salt: 1}, fault.Sequence{}
	for psn := range ib.PSN(100_000) {
		j.Strikes(s.Next(psn))
	}
	if j.Struck < 900 || j.Struck > 1100 {
		t.Errorf("it struck %d of 100,000", j.Struck)
	}
}

// A packet's occasions are the same whatever the first PSN, and whichever others are repeated meanwhile.
func TestOccasionsDependOnlyOnNumberAndRepeat(t *testing.T) {
	type sending struct{ number, repeat int }
	known, taken := map[sending]fault.Occasion{}, map[fault.Occasion]bool{}
	for first, goBack := range map[ib.PSN]int{0: 1, 77: 40, 0xfffff0: 900} {
		s, sent := fault.Sequence{First: first}, map[int]int{}
		send := func(number int) {
			this, o := sending{number, sent[number]}, s.Next((first+ib.PSN(number))&0xffffff)
			if want, found := known[this]; found && o != want || !found && taken[o] {
				t.Fatalf("from PSN %v, %+v has another's occasion", first, this)
			}
			known[this], taken[o], sent[number] = o, true, this.repeat+1
		}
		for number := range 5000 {
			send(number)
			for again := max(number-goBack, 0); number%100 == 0 && again <= number; again++ {
				send(again)
			}
		}
	}
}

func FuzzRule(f *testing.F) {
	for text := range badRules {
		f.Add(text)
	}
	f.Add("reorder:by=1ms,rate=5%,link=a:b c,host=h,to=i,qp=1,2,opcode=ack,cm,after=1s,for=2s,skip=1,count=2")
	f.Add("error:cq-of=0x10,device=hca0,for=1s")
	f.Add("fail:verb=reg_mr,nth=2,pid=7")
	f.Fuzz(func(t *testing.T, text string) {
		r, err := fault.Parse(text)
		if err != nil {
			if !errors.Is(err, syscall.EINVAL) || strings.ContainsAny(err.Error(), "\x1b\n\r") {
				t.Fatalf("%q gave %q", text, err)
			}
			return
		}
		if again := parse(t, r.Text); !reflect.DeepEqual(r, again) {
			t.Fatalf("%q is %+v, and its plain spelling %+v", text, r, again)
		}
	})
}
