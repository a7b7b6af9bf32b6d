package kubelet_test

import (
	"strings"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/kubelet"
)

const note = "# plumbline node up added: --a=1 --b=2\n"

func TestOurFlagsGoInAndComeOut(t *testing.T) {
	for before, after := range map[kubelet.Environment]kubelet.Environment{
		"":                                 note + "KUBELET_EXTRA_ARGS=\"--a=1 --b=2\"\n",
		"KUBELET_EXTRA_ARGS=\n":            note + "KUBELET_EXTRA_ARGS=--a=1 --b=2 \n",
		"KUBELET_EXTRA_ARGS=\"\"":          note + "KUBELET_EXTRA_ARGS=\"--a=1 --b=2 \"",
		"X=1\n#KUBELET_EXTRA_ARGS=--v=9\n": "X=1\n#KUBELET_EXTRA_ARGS=--v=9\n" + note + "KUBELET_EXTRA_ARGS=\"--a=1 --b=2\"\n",
		" KUBELET_EXTRA_ARGS='--v=2 \\\n--x'\r\n":                 note + " KUBELET_EXTRA_ARGS='--a=1 --b=2 --v=2 \\\n--x'\r\n",
		"KUBELET_EXTRA_ARGS=--a=1 x\nKUBELET_EXTRA_ARGS=--a=10\n": "KUBELET_EXTRA_ARGS=--a=1 x\n" + note + "KUBELET_EXTRA_ARGS=--a=1 --b=2 --a=10\n",
	} {
		if got := before.With("--old").With("--a=1", "--b=2"); got != after {
			t.Errorf("%q became %q, want %q", before, got, after)
		}
		if got := after.Without(); got != before {
			t.Errorf("%q went back to %q, want %q", after, got, before)
		}
	}
}

func TestTheUsersLaterEditsStay(t *testing.T) {
	for edited, want := range map[string]string{
		`"--v=2 --a=1 --b=2"`: `"--v=2 "`,
		`"--a=1 --b=2 --v=2"`: `"--v=2"`,
		`"--a=17 --b=2"`:      `"--a=17 "`,
	} {
		got := kubelet.Environment(note + "KUBELET_EXTRA_ARGS=" + edited + "\n").Without()
		if strings.TrimSpace(string(got)) != "KUBELET_EXTRA_ARGS="+want {
			t.Errorf("%s became %q", edited, got)
		}
	}
}

func TestFlag(t *testing.T) {
	for text, want := range map[kubelet.Environment]string{
		`KUBELET_KUBEADM_ARGS="--node-ip=10.0.0.1"`:               "10.0.0.1",
		"A='--node-ip=10.0.0.1 \\\n --node_ip 10.0.0.2'":          "10.0.0.2",
		"# A=--node-ip=10.0.0.1\nA=--node-ips=10.0.0.2 --node-ip": "",
	} {
		if got, _ := text.Flag("--node-ip"); got != want {
			t.Errorf("%q gives %q, want %q", text, got, want)
		}
	}
}
