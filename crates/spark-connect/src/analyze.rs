//! Answers questions about a plan without running it.

use std::sync::Arc;

use rillway::{DataFrame, OutputMode};

use crate::plan::{Error, Planned, Result, types};
use crate::proto::analyze_plan_request::Analyze;
use crate::proto::analyze_plan_request::explain::ExplainMode;
use crate::proto::analyze_plan_response::{self as answers, Result as Answer};
use crate::proto::plan::OpType;
use crate::proto::relation::RelType;
use crate::proto::{self, Opaque, Plan, Relation};
use crate::resolver::Request;
use crate::session::Session;
use crate::status::lacking;

/// The version of Spark whose protocol and behaviour are followed.
const SPARK_VERSION: &str = "4.3.0";

pub(crate) async fn answer(session: &Arc<Session>, question: Option<Analyze>) -> Result<Answer> {
    Ok(match question.ok_or_else(|| lacking("question"))? {
        Analyze::Schema(asked) => {
            let schema = Some(types::schema_to_proto(&planned(session, asked.plan).await?.schema));
            Answer::Schema(answers::Schema { schema })
        }
        Analyze::TreeString(asked) => {
            let levels = asked.level.and_then(|level| usize::try_from(level).ok()).filter(|&level| level > 0);
            let tree_string = types::tree_string(&planned(session, asked.plan).await?.schema, levels);
            Answer::TreeString(answers::TreeString { tree_string })
        }
        Analyze::Explain(asked) => {
            let is_extended = asked.explain_mode() == ExplainMode::Extended;
            let explain_string = explain(planned(session, asked.plan).await?.rows, is_extended).await?;
            Answer::Explain(answers::Explain { explain_string })
        }
        Analyze::IsStreaming(asked) => {
            let is_streaming = planned(session, asked.plan).await?.rows.is_streaming();
            Answer::IsStreaming(answers::IsStreaming { is_streaming })
        }
        Analyze::IsLocal(asked) => {
            let is_local = matches!(root(asked.plan)?.rel_type, Some(RelType::LocalRelation(_)));
            Answer::IsLocal(answers::IsLocal { is_local })
        }
        Analyze::DdlParse(asked) => {
            let parsed = Some(types::to_proto(&types::parse(&asked.ddl_string, Request::new(session)?.zone())?));
            Answer::DdlParse(answers::DdlParse { parsed })
        }
        Analyze::SparkVersion(_) => Answer::SparkVersion(answers::SparkVersion { version: SPARK_VERSION.to_owned() }),
        // Caching is a hint. Nothing is cached, and the level says so.
        Analyze::Persist(_) => Answer::Persist(Opaque {}),
        Analyze::Unpersist(_) => Answer::Unpersist(Opaque {}),
        Analyze::GetStorageLevel(_) => {
            let storage_level = Some(proto::StorageLevel { replication: 1, ..Default::default() });
            Answer::GetStorageLevel(answers::GetStorageLevel { storage_level })
        }
        other => return Err(Error::unsupported(proto::arm_name(&other))),
    })
}

fn root(plan: Option<Plan>) -> Result<Relation> {
    match plan.and_then(|plan| plan.op_type) {
        Some(OpType::Root(relation)) => Ok(relation),
        _ => Err(lacking("plan")),
    }
}

async fn planned(session: &Arc<Session>, plan: Option<Plan>) -> Result<Planned> {
    Request::new(session)?.translate(&root(plan)?).await
}

/// A stream has no sink yet, so its plan is that of the first output mode which it allows.
async fn explain(rows: DataFrame, is_extended: bool) -> Result<String> {
    let mut text = String::new();
    if is_extended {
        text += &format!("== Analyzed Logical Plan ==\n{}\n\n", rows.plan().display_indent());
    }
    for mode in
        [OutputMode::Append, OutputMode::Update, OutputMode::Complete].into_iter().filter(|_| rows.is_streaming())
    {
        let query = rows.clone().write_stream("query").connector("noop").output_mode(mode).query();
        if let Ok(query) = query
            && let Ok(plan) = query.explain().await
        {
            return Ok(format!("{text}== Physical Plan ==\n{plan}"));
        }
    }
    let optimized = rows.session().catalog().batch_plan(rows.plan().clone())?;
    Ok(format!("{text}== Physical Plan ==\n{}\n", optimized.display_indent()))
}
