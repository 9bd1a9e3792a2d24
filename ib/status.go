package ib

// Status is the outcome of a work request (enum ibv_wc_status). It is an error,
// so that errors.Is can pick one out.
type Status uint8

// The statuses of a completion.
const (
	StatusSuccess        Status = 0
	StatusLocLenErr      Status = 1
	StatusLocQPOpErr     Status = 2
	StatusLocProtErr     Status = 4
	StatusWRFlushErr     Status = 5
	StatusMWBindErr      Status = 6
	StatusBadRespErr     Status = 7
	StatusLocAccessErr   Status = 8
	StatusRemInvReqErr   Status = 9
	StatusRemAccessErr   Status = 10
	StatusRemOpErr       Status = 11
	StatusRetryExcErr    Status = 12
	StatusRNRRetryExcErr Status = 13
	StatusFatalErr       Status = 19
)

var statusNames = map[Status]string{
	StatusSuccess:        "success",
	StatusLocLenErr:      "local length error (LOC_LEN_ERR)",
	StatusLocQPOpErr:     "local queue pair operation error (LOC_QP_OP_ERR)",
	StatusLocProtErr:     "local protection error (LOC_PROT_ERR)",
	StatusWRFlushErr:     "work request flushed (WR_FLUSH_ERR)",
	StatusMWBindErr:      "memory window bind error (MW_BIND_ERR)",
	StatusBadRespErr:     "bad response (BAD_RESP_ERR)",
	StatusLocAccessErr:   "local access error (LOC_ACCESS_ERR)",
	StatusRemInvReqErr:   "invalid request (REM_INV_REQ_ERR)",
	StatusRemAccessErr:   "remote access error (REM_ACCESS_ERR)",
	StatusRemOpErr:       "remote operation error (REM_OP_ERR)",
	StatusRetryExcErr:    "retries exceeded (RETRY_EXC_ERR)",
	StatusRNRRetryExcErr: "receiver-not-ready retries exceeded (RNR_RETRY_EXC_ERR)",
	StatusFatalErr:       "fatal error (FATAL_ERR)",
}

func (s Status) Error() string { return enumName(statusNames, "Status", s) }
