package livevpc_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/plumbline-cni/plumbline/internal/livevpc"
	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

func refuse(w http.ResponseWriter, status int, code, message string) bool {
	w.WriteHeader(status)
	fmt.Fprint(w, xml("Response", xml("Errors", xml("Error", xml("Code", code, "Message", message)))))
	return true
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), sandbox.AWSSessionToken) {
		t.Errorf("got %v, want %q and no secret", err, want)
	}
}

func TestEachMissingPermissionIsNamedAndDocumented(t *testing.T) {
	page, err := os.ReadFile("../../docs/live-vpc.md")
	if err != nil {
		t.Fatal(err)
	}
	for denied := range sets {
		m := newMock(t)
		m.table("vpc-1", "rtb-app", "main", "pl-1 tgw-1")
		m.fault = func(w http.ResponseWriter, _ *http.Request, action string, _ int) bool {
			if sets[action] == "" {
				t.Errorf("%s is not one of the calls that only read", action)
			}
			return action == denied && refuse(w, http.StatusForbidden, "UnauthorizedOperation", "No. Encoded authorization failure message: abc")
		}
		_, err := read(t, livevpc.Request{VPC: "vpc-1"}, "")
		wantError(t, err, "AWS denies ec2:"+denied+" (UnauthorizedOperation: No.)")
		if m.calls[denied] != 1 || !strings.Contains(string(page), `"ec2:`+denied+`"`) {
			t.Errorf("%s was called %d times, or is not in the documented policy", denied, m.calls[denied])
		}
	}
}

func TestFaults(t *testing.T) {
	for _, c := range []struct {
		status        int
		code, message string
		want          string
	}{
		{400, "InvalidVpcID.NotFound", "", "this account has no vpc-1 in eu-west-1"},
		{401, "AuthFailure", "signed with " + sandbox.AWSSessionToken, "does not accept the credentials (AuthFailure: signed with [token])"},
		{400, "RequestExpired", "", "does not accept the credentials"},
		{500, "InternalError", "oops", "ec2:DescribeVpcs failed (500, InternalError: oops)"},
	} {
		newMock(t).fault = func(w http.ResponseWriter, _ *http.Request, _ string, _ int) bool {
			return refuse(w, c.status, c.code, c.message)
		}
		_, err := read(t, livevpc.Request{VPC: "vpc-1"}, "")
		wantError(t, err, c.want)
	}
}

func TestAnEndpointThatIsNotEC2(t *testing.T) {
	m := newMock(t)
	m.fault = func(w http.ResponseWriter, _ *http.Request, _ string, _ int) bool {
		http.Error(w, "blocked by the proxy", http.StatusForbidden)
		return true
	}
	_, err := read(t, livevpc.Request{VPC: "vpc-1"}, "")
	wantError(t, err, "the answer (403) is not AWS's")

	closed := httptest.NewServer(m)
	closed.Close()
	t.Setenv("AWS_ENDPOINT_URL_EC2", closed.URL)
	_, err = read(t, livevpc.Request{VPC: "vpc-1"}, "")
	wantError(t, err, "ec2:DescribeVpcs: AWS is unreachable")
}

func TestTheDeadlineKeepsTheCause(t *testing.T) {
	m := newMock(t)
	m.fault = func(w http.ResponseWriter, _ *http.Request, _ string, _ int) bool {
		return refuse(w, http.StatusServiceUnavailable, "RequestLimitExceeded", "slow down")
	}
	var err error
	for timeout := 400 * time.Millisecond; timeout < time.Minute; timeout *= 4 { // a loaded machine may see no answer in the first
		if _, err = read(t, livevpc.Request{VPC: "vpc-1", Timeout: timeout}, ""); !strings.Contains(fmt.Sprint(err), "in time") {
			break
		}
	}
	wantError(t, err, "ec2:DescribeVpcs: AWS is throttling the call")

	newMock(t).fault = func(_ http.ResponseWriter, r *http.Request, _ string, _ int) bool {
		<-r.Context().Done()
		return true
	}
	_, err = read(t, livevpc.Request{VPC: "vpc-1", Timeout: 200 * time.Millisecond}, "")
	wantError(t, err, "AWS did not answer in time")
}

func TestAPageThatFailsIsAskedForAgain(t *testing.T) {
	m := newMock(t)
	m.table("vpc-1", "rtb-app", "main", "0.0.0.0/0 nat-1")
	m.fault = func(w http.ResponseWriter, _ *http.Request, action string, call int) bool {
		return action == "DescribeSubnets" && call == 3 && refuse(w, http.StatusServiceUnavailable, "RequestLimitExceeded", "") ||
			action == "DescribeRouteTables" && call == 2 && refuse(w, http.StatusInternalServerError, "InternalError", "")
	}
	holds(t, settled(t, livevpc.Request{VPC: "vpc-1"}, ""), "subnets: app public\n", "app ipv4: nat-gateway", "public ipv4: internet-gateway")
}

func TestPagesThatNeverEnd(t *testing.T) {
	newMock(t).fault = func(w http.ResponseWriter, _ *http.Request, action string, _ int) bool {
		if action == "DescribeSubnets" {
			fmt.Fprint(w, xml("Response", xml("nextToken", "again")))
		}
		return action == "DescribeSubnets"
	}
	_, err := read(t, livevpc.Request{VPC: "vpc-1"}, "")
	wantError(t, err, "ec2:DescribeSubnets: the pages go round in a circle")
}

func TestWhereTheVPCIsLookedFor(t *testing.T) {
	m := newMock(t)
	t.Setenv("AWS_REGION", "")
	m.fault = func(_ http.ResponseWriter, r *http.Request, _ string, _ int) bool {
		if !strings.Contains(r.Header.Get("Authorization"), "/eu-west-1/ec2/") {
			t.Error("the call is not for the region of the manifest's zones")
		}
		return false
	}
	holds(t, settled(t, livevpc.Request{}, manifest("", existing)), "taken from vpc-1 in eu-west-1")

	_, err := read(t, livevpc.Request{VPC: "vpc-2"}, manifest("networkID: vpc-1", existing))
	wantError(t, err, "in.yaml:7:3: the cluster stands in vpc-1, not in vpc-2")

	newMock(t)
	_, err = read(t, livevpc.Request{Region: "us-east-1"}, manifest("", "{name: a, type: Private, zone: eu-west-1b, id: subnet-gone}"))
	wantError(t, err, "this account has no subnet-gone in us-east-1\n\tthe files' zones are in eu-west-1")
}
