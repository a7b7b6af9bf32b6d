//go:build e2e && linux

package release

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	goversion "github.com/hashicorp/go-version"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
	"github.com/plumbline-cni/plumbline/internal/version"
)

func TestAVersionIsOneThatNomadTakes(t *testing.T) {
	s := newShell(t)
	for given, want := range map[string]string{"": version.String(), "1.2.3": "1.2.3", "v10.0.0": "10.0.0", "1.2.3-rc.1": "1.2.3-rc.1"} {
		s.expect(want, `VERSION=$2 "$1/tools/stamp.sh" version`, checkout(t), given)
		if _, err := goversion.NewSemver("v" + want); err != nil {
			t.Error(err)
		}
	}
}

func TestMakeRefusesBadSettingsBeforeItBuilds(t *testing.T) {
	s := newShell(t)
	refused := func(target, setting, want string) {
		t.Helper()
		r := s.try(`make -C "$1" "$2" GO=false DIST="$PWD/dist" "$3"`, checkout(t), target, setting)
		if r.Code == 0 || !strings.Contains(r.Stderr, want) {
			t.Errorf("make %s %s exits %d, and does not say %q:\n%s", target, setting, r.Code, want, r.Stderr)
		}
	}
	for _, bad := range []string{"dev", "1.2", "01.2.3", "1.2.3+build", "1.2.3-", "1.2.3-rc.01", "1.2.3-4-gabcdef", "1.2.3 'x", "99999999999999999999.0.0"} {
		for _, target := range []string{"build", "dist"} {
			refused(target, "VERSION="+bad, `VERSION "`+bad+`" is not a version`)
		}
	}
	refused("dist", "PLATFORMS=linux/amd64 plan9/386", `"plan9/386", for which there is no release`)
	refused("dist", "PLATFORMS=", "PLATFORMS is empty")
	refused("dist", "DIST=", "DIST is empty")
	refused("dist", "SOURCE_DATE_EPOCH=today", `"today" is not a time`)
	s.expect("", "ls")
}

// The stand-in for go exits as govulncheck does when it finds something.
func TestVulnerabilitiesAreSoughtWhereTheDatabaseAnswers(t *testing.T) {
	s := newShell(t)
	s.run(`printf '#!/bin/sh\n[ "$1" = run ] || exit 0\necho "ran $*"\nexit 3\n' >go && chmod +x go`)
	database := serve(s.host, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/index/db.json.gz" {
			http.NotFound(w, r)
		}
	})
	seek := func(url string) sandbox.Result {
		return s.try(`no_proxy='*' make -s -C "$1" vuln-if-reachable GO="$PWD/go" VULNDB="$2"`, checkout(t), url)
	}
	for _, url := range []string{database.URL, database.URL + "/", "file://" + s.dir} {
		if r := seek(url); r.Code == 0 || !strings.Contains(r.Stdout, "-db "+url) {
			t.Errorf("with findings from %s: %+v", url, r)
		}
	}
	database.Close()
	if r := seek(database.URL); r.Code != 0 || r.Stdout != "" || !strings.Contains(r.Stderr, "govulncheck DID NOT RUN") {
		t.Errorf("with no database: %+v", r)
	}
}

func serve(h *sandbox.Host, handler http.HandlerFunc) (server *httptest.Server) {
	h.Must(func() error { server = httptest.NewServer(handler); return nil })
	return server
}
