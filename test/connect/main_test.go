//go:build linux

package connect

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"testing"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/rdmacm"
	"github.com/softhca/softhca/verbs"
)

// roleVariable makes the test binary play a role in place of running the tests.
const roleVariable = "SOFTHCA_TEST_ROLE"

var roles = map[string]func(ctx context.Context, arg string){"client": playClient, "server": playServer, "stranger": playStranger}

func TestMain(m *testing.M) {
	if play := roles[os.Getenv(roleVariable)]; play != nil {
		play(context.Background(), os.Args[1])
		return
	}
	rig.Main(m)
}

func child(role string, at rdmacm.Config, arg string) *exec.Cmd {
	cmd := exec.Command("/proc/self/exe", arg)
	cmd.Env = append(os.Environ(), roleVariable+"="+role, ctl.SocketVariable+"="+at.Socket)
	return cmd
}

func exitOn(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	exitOn(err)
	return value
}

func giveQP(id *rdmacm.ID) {
	cq := must(id.Device().CreateCQ(verbs.CQInitAttr{CQE: 1}))
	must(id.CreateQP(must(id.Device().AllocPD()), verbs.QPInitAttr{SendCQ: cq, RecvCQ: cq}))
}

func playClient(ctx context.Context, addr string) {
	id := must(rdmacm.Resolve(ctx, addr, nil))
	giveQP(id)
	exitOn(id.Connect(ctx, nil))
	<-id.Done()
}

func playServer(ctx context.Context, addr string) {
	l := must(rdmacm.Listen(ctx, addr, nil))
	fmt.Println("listening")
	for {
		id := must(l.GetRequest(ctx))
		giveQP(id)
		fmt.Println("accept:", id.Accept(ctx, nil))
	}
}

// playStranger prints what comes of asking for what is not its own.
func playStranger(ctx context.Context, qpn string) {
	_, err := rdmacm.Listen(ctx, ":80", nil)
	fmt.Println("listen:", err)
	var offer ctl.CMOffer
	must(fmt.Sscan(qpn, &offer.Param.QPN))
	c := must(dialManager(ctx, ""))
	offer.ID = must(c.resolve("127.0.0.1:7471"))
	fmt.Println("connect:", c.Call(ctl.OpCMConnect, offer))
}
